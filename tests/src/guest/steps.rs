//! Pieces of a guest's exports. A step whose import fails returns that error from the export.

pub(super) const QUOTE: char = '«';

/// Returns the error that the last import gave, if it gave one.
pub const CHECK: &str = "(if (i32.load8_u (i32.const 16)) (then (return (i32.const 16))))";
pub const SPIN: &str = "(loop $spin (br $spin))";

/// A string's address and length.
pub fn text(text: &str) -> String {
    let bytes: String = text.bytes().map(|byte| format!("\\{byte:02x}")).collect();
    format!("{QUOTE}{bytes}{QUOTE}")
}

/// Repeats steps for ever, in constant memory.
pub fn forever(steps: &str) -> String {
    format!(
        "(global.get $heap) (loop $ever (param i32) (global.set $heap) (global.get $heap) {steps} (br $ever))"
    )
}

/// Calls an import that gives a `result`.
pub fn ask(import: &str, arguments: &str) -> String {
    format!("(call ${import} {arguments} (i32.const 16)) {CHECK}")
}

pub fn query(place: &str) -> String {
    format!("(global.set $query (call $query {}))", text(place))
}

/// Calls a method of the query that takes a string.
pub fn narrow(method: &str, argument: &str) -> String {
    format!("(call ${method} (global.get $query) {})", text(argument))
}

pub fn page() -> String {
    ask("next-page", "(global.get $query)")
}

/// Starts a request for the sites at a place.
pub fn request(place: &str) -> String {
    query(place) + &page() + "(call $request-page)"
}

pub fn read(value: &str) -> String {
    format!("(call $read (global.get $request) {})", text(value))
}

pub fn filter(condition: &str) -> String {
    format!("(call $filter (global.get $request) {})", text(condition))
}

pub fn stream() -> String {
    ask("stream", "(global.get $request)")
}

pub fn tally(key: &str, measure: Option<&str>) -> String {
    let keys = format!("(call $repeat {} (i32.const 1))", text(key));
    let (some, measure) = (
        u8::from(measure.is_some()),
        text(measure.unwrap_or_default()),
    );
    ask(
        "tally",
        &format!("(global.get $request) {keys} (i32.const {some}) {measure}"),
    )
}

/// Streams the events at a place, with these values.
pub fn trace(place: &str, values: &[&str]) -> String {
    request(place) + &values.iter().copied().map(read).collect::<String>() + &stream()
}

/// Calls `print` or `note`.
pub fn say(import: &str, words: &str) -> String {
    format!("(call ${import} {})", text(words))
}

/// Starts a table of one column.
pub fn table(name: &str, column: &str, unit: &str) -> String {
    let [name, column, unit] = [name, column, unit].map(text);
    format!(
        "(global.set $table (call $table {name}))
        (call $column (global.get $table) {column} {unit} (i32.const 0))"
    )
}

/// In `events`: writes what the guest gets of a field in each of the three ways, to the tables
/// `values`, `numbers` and `texts`. Their column is `cell`.
pub fn reveal(field: &str) -> String {
    let ways = [
        ("values", [16, 0, 0, 16, 0]),
        ("numbers", [8, 4, 0, 8, 8]),
        ("texts", [8, 6, 0, 8, 8]),
    ];
    let arguments = format!("(local.get $batch) {}", text(field));
    ways.map(|(way, layout)| ask(way, &arguments) + &print_items(way, layout))
        .concat()
}

/// Writes the counts of a tally's groups to the table `counts`, and the first key to `keys`.
pub fn reveal_groups(probe: u32) -> String {
    let first_key = "(i32.store (i32.const 20) (i32.load (i32.load (i32.const 20))))
        (i32.store (i32.const 24) (i32.const 1))";
    ask("groups", &format!("(i32.const {probe})"))
        + &print_items("counts", [48, 3, 8, 8, 8])
        + &format!(
            "(if (i32.load (i32.const 24)) (then {first_key} {}))",
            print_items("keys", [16, 0, 0, 16, 0])
        )
}

fn print_items(name: &str, layout: [u32; 5]) -> String {
    let layout = layout
        .map(|number| format!("(i32.const {number})"))
        .concat();
    table(name, "cell", "")
        + &format!("(call $print-items {layout}) (call $drop-table (global.get $table))")
}
