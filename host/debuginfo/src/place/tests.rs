use probebox_diagnostic::DiagnosticKind;
use proptest::prelude::*;

use super::*;

fn code(text: &str) -> CodePlace {
    match text.parse::<PlaceSpec>().unwrap().what {
        PlaceKind::Code(code) => code,
        other => panic!("{other:?}"),
    }
}

#[test]
fn every_form_of_perf_probe_is_understood() {
    let pattern = || Point::Pattern("*a ? b : c@d;*".to_owned());
    for (text, module, function, file, point) in [
        ("f.isra.0", None, Some("f.isra.0"), None, Point::Entry),
        (
            "8021q:vlan_*%return",
            Some("8021q"),
            Some("vlan_*"),
            None,
            Point::Return,
        ),
        (
            "./a b.ko.xz:f+0x10",
            Some("./a b.ko.xz"),
            Some("f"),
            None,
            Point::Offset(16),
        ),
        (
            "f:3@a.c",
            None,
            Some("f"),
            Some("a.c"),
            Point::RelativeLine(3),
        ),
        ("f@a.c:30", None, Some("f"), Some("a.c"), Point::Line(30)),
        (
            "f@fs/9p/a.c+4",
            None,
            Some("f"),
            Some("fs/9p/a.c"),
            Point::Offset(4),
        ),
        (
            "m:net/a.c:30",
            Some("m"),
            None,
            Some("net/a.c"),
            Point::Line(30),
        ),
        (
            "m:3c59x.c:30",
            Some("m"),
            None,
            Some("3c59x.c"),
            Point::Line(30),
        ),
        ("a.c;*a ? b : c@d;*", None, None, Some("a.c"), pattern()),
    ] {
        let [module, function, file] = [module, function, file].map(|part| part.map(str::to_owned));
        assert_eq!(
            code(text),
            CodePlace {
                module,
                function,
                file,
                point
            },
            "{text}"
        );
    }
}

#[test]
fn a_programs_prefix_is_followed_by_a_name_in_any_language() {
    for prefix in ["libstdc++", "/opt/my app/g++-12", "./a@b"] {
        for name in [
            "ns::Class::f",
            "f(int, char*) const",
            "max<std::pair<int, int> >",
            "<[u8; 4] as core::fmt::Debug>::fmt",
            "A::operator+",
            "A::operator%",
            "operator/",
            "operator new[]",
            "net/http.(*Server).Serve",
        ] {
            for (end, point) in [
                ("", Point::Entry),
                ("%return", Point::Return),
                ("+4", Point::Offset(4)),
            ] {
                let expected = CodePlace {
                    module: Some(prefix.into()),
                    function: Some(name.into()),
                    file: None,
                    point,
                };
                assert_eq!(code(&format!("{prefix}:{name}{end}")), expected);
            }
        }
    }
    assert_eq!(code("./a:ns::f:3").point, Point::RelativeLine(3));
    assert_eq!(code("./a:main.cpp:3").point, Point::Line(3));
    let marker: PlaceSpec = "libc:usdt:libc:*".parse().unwrap();
    assert_eq!(marker.module(), Some("libc"));
}

#[test]
fn a_malformed_place_is_invalid() {
    for text in [
        "",
        ":f",
        "m:",
        "f@",
        "f+",
        "f+1x",
        "f:1+2",
        "f:1%return",
        "f%ret",
        "a.c",
        "f;",
        "f\nx",
        "f g",
        "tracepoint:a",
        "ns::f",
        "usdt:a:b",
        "./a:usdt:b",
        "./a:usdt:b:c%return",
    ] {
        assert!(
            DiagnosticKind::Invalid.is(&text.parse::<PlaceSpec>().unwrap_err()),
            "{text}"
        );
    }
}

#[test]
fn a_definition_splits_outside_casts_and_quotes() {
    let (place, values) = split_definition(" 'f;*a = b*'  x=(struct s *) p->a[ 1 ] y\r\n").unwrap();
    assert_eq!(place, "f;*a = b*");
    assert_eq!(values, ["x=(struct s *)p->a[ 1 ]", "y"]);
    let (place, values) = split_definition("/my app/it's:'f(int, int)' a:x").unwrap();
    assert_eq!((&*place, values.len()), ("/my app/it's:f(int, int)", 1));
    assert!(split_definition("f (struct s").is_err());
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn no_text_makes_the_parsers_panic(text in "([a0é:@+;/.*'() ]|%return|0x|tracepoint:|\\.c){0,12}") {
        let _ = (text.parse::<PlaceSpec>(), split_definition(&text));
    }

    #[test]
    fn the_parts_of_a_place_come_back(module in "[a-z0-9-]{1,8}", function in "[a-z_][a-z0-9_*]{0,8}", file in "[a-z0-9/]{1,8}\\.c", offset: u64) {
        let expected = CodePlace { module: Some(module.clone()), function: Some(function.clone()), file: Some(file.clone()), point: Point::Offset(offset) };
        prop_assert_eq!(code(&format!("{module}:{function}@{file}+{offset}")), expected);
    }
}
