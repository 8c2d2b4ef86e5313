use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::Glob;

/// A piece of a pattern, by what it means.
#[derive(Clone, Debug)]
enum Piece {
    Plain(char),
    Star,
    One,
    Set { negated: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Name,
    Path,
    Text,
}

const LETTERS: [char; 10] = ['a', 'a', 'b', 'c', '/', 'é', '[', '\\', '{', '\n'];

fn pieces() -> impl Strategy<Value = Vec<Piece>> {
    let piece = prop_oneof![
        6 => prop::sample::select(&LETTERS[..]).prop_map(Piece::Plain),
        4 => Just(Piece::Star),
        1 => Just(Piece::One),
        1 => any::<bool>().prop_map(|negated| Piece::Set { negated }),
    ];
    prop::collection::vec(piece, 0..6)
}

fn compile(pieces: &[Piece], mode: Mode) -> Glob {
    let spell = |piece: &Piece| match piece {
        Piece::Plain(c @ ('[' | '\\')) if mode != Mode::Text => format!("\\{c}"),
        Piece::Plain(c) => c.to_string(),
        Piece::Star => "*".into(),
        Piece::One => "?".into(),
        Piece::Set { negated } => format!("[{}a-b]", if *negated { "!" } else { "" }),
    };
    let pattern: String = pieces.iter().map(spell).collect();
    match mode {
        Mode::Name => Glob::new(&pattern),
        Mode::Path => Glob::path(&pattern),
        Mode::Text => Glob::text(&pattern),
    }
    .unwrap()
}

/// Tries every way to share the name among the pieces.
fn naive(pieces: &[Piece], name: &[u8], mode: Mode) -> bool {
    let Some((piece, others)) = pieces.split_first() else {
        return name.is_empty();
    };
    (0..=name.len()).any(|length| {
        let (taken, rest) = name.split_at(length);
        let fits = match piece {
            Piece::Plain(c) => taken == c.to_string().as_bytes(),
            _ if mode == Mode::Path && taken.contains(&b'/') => false,
            Piece::Star => true,
            Piece::One if mode == Mode::Text => {
                str::from_utf8(taken).is_ok_and(|text| text.chars().count() == 1)
            }
            Piece::One => length == 1,
            Piece::Set { negated } => length == 1 && b"ab".contains(&taken[0]) != *negated,
        };
        fits && naive(others, rest, mode)
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..Config::default() })]

    #[test]
    fn a_glob_matches_what_a_naive_matcher_does(
        mut pieces in pieces(),
        mode in prop::sample::select(&[Mode::Name, Mode::Path, Mode::Text][..]),
        fillings in prop::collection::vec(prop::collection::vec("[abc/é\n]{0,2}", 6), 16),
    ) {
        pieces.retain(|piece| mode != Mode::Text || !matches!(piece, Piece::Set { .. }));
        pieces.dedup_by(|a, b| mode != Mode::Text && matches!((a, b), (Piece::Star, Piece::Star)));
        let glob = compile(&pieces, mode);
        // Names are made after the pattern, so that many match and many nearly do.
        for (round, filling) in fillings.iter().enumerate() {
            let fill = |(at, (piece, other)): (usize, (&Piece, &String))| match piece {
                Piece::Plain(c) if at != round => c.to_string(),
                _ => other.clone(),
            };
            let name: String = pieces.iter().zip(filling).enumerate().map(fill).collect();
            let expected = naive(&pieces, name.as_bytes(), mode);
            prop_assert_eq!(glob.matches(&name), expected, "{} on {:?}", glob, name);
            prop_assert!(!expected || name.starts_with(glob.prefix()));
            prop_assert!(glob.exact().is_none_or(|exact| expected == (name == exact)));
        }
    }
}

#[test]
fn only_a_double_star_crosses_the_folders_of_a_path() {
    let matches = |pattern, path| Glob::path(pattern).unwrap().matches(path);
    assert!(matches("/opt/**", "/opt/a/b") && !matches("/opt/*", "/opt/a/b"));
    assert!(matches("/opt/**/b", "/opt/b") && matches("/opt/**/b", "/opt/x/y/b"));
    assert!(!matches("/opt/a**", "/opt/a/b") && !matches("/opt/**", "/optional"));
}

#[test]
fn a_file_is_named_by_any_run_of_its_components() {
    let matches = |pattern| Glob::new(pattern).unwrap().matches_path("net/ipv4/tcp.c");
    assert!(
        ["tcp.c", "ipv4", "net/", "net/*.c"]
            .into_iter()
            .all(matches)
    );
    assert!(!["cp.c", "ipv", "net/tcp.c"].into_iter().any(matches));
}

#[test]
fn a_malformed_pattern_is_refused_and_a_literal_is_never_one() {
    for (pattern, cause) in [
        ("a[", "unclosed"),
        ("[z-a]", "range"),
        (&"a".repeat(4097), "4096"),
    ] {
        assert!(Glob::new(pattern).unwrap_err().message.contains(cause));
    }
    assert!(
        Glob::text(&"?".repeat(4096))
            .unwrap()
            .matches(&"é".repeat(4096))
    );
    let star = Glob::literal("*");
    assert!(star.matches("*") && !star.matches("a") && !star.is_any() && star != Glob::any());
}
