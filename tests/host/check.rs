//! The policy check, judged on what a plan would really have the kernel read.
//!
//! Each fetch is followed through the layout of `fixtures/values/guarded.c`, whatever its expression said.

use std::ops::Range;

use fastrand::Rng;
use probebox_tests::guest::policy;
use probebox_tests::{Output, command, probebox, repository, text};
use tempfile::TempDir;

const REFUSED: i32 = 3;

/// A type, its field, the field's bytes, and the type that it points at.
const LAYOUT: [(&str, &str, Range<i64>, &str); 12] = [
    ("node", "next", 0..8, "node"),
    ("node", "secret", 8..16, "secret"),
    ("node", "id", 16..20, ""),
    ("node", "slots", 20..28, ""),
    ("node", "after", 28..32, ""),
    ("node", "left", 32..36, ""),
    ("node", "right", 32..36, ""),
    ("node", "count", 36..40, ""),
    ("node", "name", 40..48, "char"),
    ("secret", "key", 0..4, ""),
    ("secret", "salt", 4..8, ""),
    ("char", "*", 0..1, ""),
];

/// These read what they name and no more. `N` stands for a pointer to a node.
const PLAIN: [&str; 12] = [
    "depth",
    "N",
    "N->id",
    "(*N).count",
    "N->slots",
    "N->slots[1]",
    "N->after:x",
    "N->secret->key",
    "N->secret->salt",
    "*N->name",
    "N->name:string",
    "N->name:ustring",
];

/// These reach bytes that they do not name, or that have another name too.
const INDIRECT: [&str; 16] = [
    "N->left",
    "N->right",
    "N->slots[2]",
    "N->slots[-1]",
    "N->slots:u32[3]",
    "N->slots:string",
    "N->id:u64",
    "N->id@user",
    "*&N->id",
    "(&N->id)[1]",
    "N[1].id",
    "N->secret->key:x8[8]",
    "((struct secret *)N)->salt",
    "((struct node *)N->secret)->next",
    "+28(N):u32",
    "+4(+8(%di)):u32",
];

fn expression(rng: &mut Rng, forms: &[&str]) -> String {
    let node = format!("node{}", "->next".repeat(rng.usize(..3)));
    rng.choice(forms).unwrap().replace('N', &node)
}

#[derive(Debug, Default)]
struct Terms {
    allow: Vec<String>,
    deny: Vec<String>,
}

impl Terms {
    /// Mostly generous, or hardly any plan would pass.
    fn random(rng: &mut Rng) -> Self {
        let fields = LAYOUT.map(|(owner, field, ..)| format!("memory={owner}.{field}"));
        let others = ["probe=visit", "values", "strings", "user-memory"].map(String::from);
        let mut terms = Self::default();
        for capability in fields.into_iter().chain(others) {
            terms
                .allow
                .extend((rng.u8(..8) > 0).then(|| capability.clone()));
            terms.deny.extend((rng.u8(..16) == 0).then_some(capability));
        }
        for wide in ["memory=node.*", "memory=*", "raw"] {
            terms.allow.extend((rng.u8(..4) == 0).then(|| wide.into()));
        }
        terms
    }

    fn denies(&self, capability: &str) -> bool {
        self.deny.iter().any(|it| it == capability)
    }

    fn allows(&self, capability: &str) -> bool {
        let covers = |it: &String| match it.strip_suffix('*') {
            Some(start) => capability.starts_with(start),
            None => it == capability,
        };
        self.allow.iter().any(covers) && !self.denies(capability)
    }

    /// Whether the manual lets the kernel make a fetch, such as `+4(+8(%di)):s32`, at `visit`.
    fn permit(&self, fetch: &str) -> bool {
        let is_raw = self.allows("raw") && self.deny.iter().all(|it| it.starts_with("probe="));
        self.allows("probe=visit") && (is_raw || self.permit_typed(fetch))
    }

    fn permit_typed(&self, fetch: &str) -> bool {
        let (place, kind) = fetch.split_once(':').unwrap();
        let mut steps = place.trim_end_matches(')').rsplit('(').peekable();
        let mut owner = match steps.next().unwrap() {
            "%di" => "node",
            _ => "",
        };
        while let Some(step) = steps.next() {
            let is_last = steps.peek().is_none();
            if step.contains('u') || is_last && kind == "ustring" {
                return is_last && self.allows("values") && self.allows("user-memory");
            }
            if is_last && kind == "string" {
                return owner == "char" && self.allows("values") && self.allows("strings");
            }
            let start: i64 = step.parse().unwrap();
            let length = if is_last { bytes_of(kind) } else { 8 };
            if !(start..start + length).all(|byte| self.may_read(owner, byte)) {
                return false;
            }
            let field = LAYOUT
                .iter()
                .find(|it| it.0 == owner && it.2.start == start);
            owner = field.map_or("", |it| it.3);
        }
        self.allows("values")
    }

    /// Some field that holds the byte is allowed, and none that does is denied.
    fn may_read(&self, owner: &str, byte: i64) -> bool {
        let holders = LAYOUT
            .iter()
            .filter(|it| it.0 == owner && it.2.contains(&byte));
        let names = Vec::from_iter(holders.map(|it| format!("memory={owner}.{}", it.1)));
        names.iter().any(|it| self.allows(it)) && !names.iter().any(|it| self.denies(it))
    }
}

/// Of a type such as `s32` or `u8[4]`.
fn bytes_of(kind: &str) -> i64 {
    let numbers = kind[1..].trim_end_matches(']').split('[');
    numbers
        .map(|it| it.parse::<i64>().unwrap())
        .product::<i64>()
        / 8
}

struct Guarded(TempDir);

impl Guarded {
    fn build() -> Self {
        let source = repository("tests/fixtures/values/guarded.c");
        let layout = repository("tests/fixtures/places/kernel.lds");
        let script = format!(
            "clang-19 --target=x86_64-linux-gnu -O2 -g -ffreestanding -fno-pic -c '{source}'
             ld.lld-19 -e visit -T '{layout}' guarded.o -o vmlinux"
        );
        let folder = TempDir::new().unwrap();
        command("bash", ["-ec", &script])
            .current_dir(folder.path())
            .succeeds();
        Self(folder)
    }

    fn plan(&self, lines: &str, recipe: &[&str]) -> Output {
        let (policy, kernel) = (policy(lines), self.0.path().join("vmlinux"));
        probebox(["plan", "--json", "--mechanism", "kprobe"])
            .args(["--vmlinux", text(&kernel), "--policy", policy.path()])
            .args(recipe)
            .output()
    }

    /// The fetch of `value`, unless it is refused. A plan takes grants for granted, so a ceiling stands in.
    fn fetch_under(&self, terms: &Terms, recipe: &[&str]) -> Option<String> {
        let lines = format!("ceiling = {:?}\ndeny = {:?}", terms.allow, terms.deny);
        let plan = self.plan(&lines, recipe);
        (plan.status.code() != Some(REFUSED)).then(|| only_fetch(&plan.exited(0)))
    }
}

#[track_caller]
fn only_fetch(plan: &Output) -> String {
    let sites = plan.json("site");
    let fetches = sites
        .iter()
        .flat_map(|site| site["fetch"].as_object().unwrap().values());
    let [fetch] = Vec::from_iter(fetches)[..] else {
        panic!("not one fetch: {plan}");
    };
    fetch.as_str().unwrap().to_owned()
}

/// Runs seeded cases, of which a fair share must come out each way.
fn cases(count: usize, mut case: impl FnMut(&mut Rng) -> bool) {
    let mut rng = Rng::with_seed(1);
    let passed = (0..count).filter(|_| case(&mut rng)).count();
    assert!(
        (count / 8..count * 7 / 8).contains(&passed),
        "{passed} of {count}"
    );
}

#[test]
fn a_plain_read_passes_exactly_when_all_that_it_touches_is_allowed_and_nothing_denied() {
    let kernel = Guarded::build();
    cases(80, |rng| {
        let (terms, value) = (Terms::random(rng), expression(rng, &PLAIN));
        let recipe = ["trace", &format!("visit v={value}")];
        let fetch = only_fetch(&kernel.plan("", &recipe).exited(0));
        let passes = kernel.fetch_under(&terms, &recipe).is_some();
        // `raw` allows other ways to spell a read, and does not excuse this one.
        let expected = terms.allows("probe=visit") && terms.permit_typed(&fetch);
        assert_eq!(passes, expected, "{value} is {fetch}, under {terms:?}");
        passes
    });
}

#[test]
fn no_index_cast_width_or_union_reads_a_byte_that_is_denied_or_not_allowed() {
    let kernel = Guarded::build();
    cases(200, |rng| {
        let (terms, value) = (Terms::random(rng), expression(rng, &INDIRECT));
        let fetch = kernel.fetch_under(&terms, &["trace", &format!("visit v={value}")]);
        let is_sound = fetch.as_ref().is_none_or(|fetch| terms.permit(fetch));
        assert!(is_sound, "{value} is {fetch:?}, under {terms:?}");
        fetch.is_some()
    });
}

#[test]
fn a_value_that_is_only_tested_is_held_to_the_same_terms() {
    let kernel = Guarded::build();
    cases(40, |rng| {
        let forms = ["N->id", "N->left", "N->slots[2]", "N->secret->key"];
        let (terms, value) = (Terms::random(rng), expression(rng, &forms));
        let recipe = ["trace", "--filter", &format!("{value} == 7"), "visit"];
        let fetch = kernel.fetch_under(&terms, &recipe);
        let is_sound = fetch.as_ref().is_none_or(|fetch| terms.permit(fetch));
        assert!(is_sound, "{value} is {fetch:?}, under {terms:?}");
        fetch.is_some()
    });
}

#[test]
fn the_grants_that_a_plan_asks_for_cover_all_that_it_reads() {
    let (kernel, mut rng) = (Guarded::build(), Rng::with_seed(1));
    // From a file, it is a stranger's and has no grants.
    let recipe = repository("guests/dist/trace.wasm");
    for form in PLAIN
        .iter()
        .chain(&INDIRECT)
        .filter(|it| !it.contains("struct"))
    {
        let value = expression(&mut rng, &[form]);
        let plan = kernel
            .plan("", &[&recipe, &format!("visit v={value}")])
            .exited(0);
        let needs = plan.summary()["needs"].to_string().replace("vmlinux:", "");
        let terms = Terms {
            allow: serde_json::from_str(&needs).unwrap(),
            deny: Vec::new(),
        };
        assert!(terms.permit(&only_fetch(&plan)), "{value}: {plan}");
        assert!(
            !(PLAIN.contains(form) && terms.allows("raw")),
            "{value}: {plan}"
        );
    }
}

#[test]
fn a_denied_function_is_skipped_whatever_allows_it_and_one_above_the_ceiling_ends_the_plan() {
    let kernel = Guarded::build();
    let patterns = [
        ("visit", [true, false]),
        ("l?av[a-e]", [false, true]),
        ("vmlinux:*", [true, true]),
    ];
    for (allow, allowed) in patterns {
        for (deny, denied) in patterns.into_iter().chain([("other:*", [false, false])]) {
            let lines = format!("ceiling = ['probe={allow}']\ndeny = ['probe={deny}']");
            let plan = kernel.plan(&lines, &["--allow", "probe=*", "trace", "[vl][ie]*"]);
            let left = Vec::from_iter((0..2).filter(|&at| !denied[at]));
            if left.is_empty() || left.iter().any(|&at| !allowed[at]) {
                plan.exited(REFUSED);
                continue;
            }
            let sites = plan.exited(0).json("site");
            let mut found = Vec::from_iter(sites.iter().map(|it| it["function"].as_str().unwrap()));
            found.sort_by(|a, b| b.cmp(a));
            assert_eq!(
                found,
                Vec::from_iter(left.iter().map(|&at| ["visit", "leave"][at])),
                "{lines}"
            );
        }
    }
}
