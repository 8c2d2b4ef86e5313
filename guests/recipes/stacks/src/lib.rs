mod flame;

use common::{Points, frames, merge_equal};
use probebox::{Probe, Recipe, Result, Table, Tally, parameter, print, row};

probebox::recipe!(
    start,
    "../../common/filter.toml",
    "../../common/places.toml"
);

/// Frames from the outermost to the innermost, and how many hits had them.
type Stack<'a> = (Vec<&'a str>, u64);

struct Stacks {
    tally: Tally,
    points: Points,
    top: usize,
}

fn start() -> Result<Stacks> {
    let mut keys = vec!["$function", "$callers"];
    if parameter("per-command")? {
        keys.push("$comm");
    }
    let points = Points::from_parameter()?;
    keys.extend(points.share_functions().then_some("$site"));
    Ok(Stacks {
        tally: common::filtered(Probe::on(&points.sites))?.count_by(&keys)?,
        points,
        top: parameter::<Option<usize>>("top")?.unwrap_or(usize::MAX),
    })
}

impl Recipe for Stacks {
    fn finish(&mut self) -> Result {
        let groups = self.tally.groups()?;
        let mut stacks = merge_equal(groups.iter().map(|group| {
            let mut frames = frames(&group.key[0], &group.key[1]);
            if let Some(point) = group.key.last().and_then(|site| self.points.name(site)) {
                frames[0] = point;
            }
            frames.extend(group.key.get(2).and_then(|command| command.text()));
            frames.reverse();
            (frames, group.count)
        }));
        let total = stacks.iter().map(|(_, count)| count).sum();
        stacks.truncate(self.top);

        match parameter::<String>("format")?.as_str() {
            "folded" => {
                for (frames, count) in &stacks {
                    print(&format!("{} {count}", folded(frames)));
                }
            }
            "flame" => {
                let places: Vec<String> = parameter("place")?;
                flame::draw(&places.join(" "), &stacks, &mut print);
            }
            "table" => {
                let row = |(frames, count): &Stack| row![*count, folded(frames)];
                let rows: Vec<_> = stacks.iter().map(row).collect();
                Table::new("stacks").sum("count").key("stack").print(&rows);
            }
            _ => stacks.iter().for_each(|stack| print(&text(stack, total))),
        }
        Ok(())
    }
}

fn text((frames, count): &Stack, total: u64) -> String {
    let hits = if *count == 1 { "hit" } else { "hits" };
    let mut text = format!("{count} {hits}, {}\n", share(*count, total));
    for frame in frames.iter().rev() {
        text.push_str("    ");
        push_frame(&mut text, frame);
        text.push('\n');
    }
    text
}

fn folded(frames: &[&str]) -> String {
    let mut line = String::new();
    for frame in frames {
        push_frame(&mut line, frame);
        line.push(';');
    }
    line.pop();
    line
}

/// A command can have any name, and must not pass for several frames.
fn push_frame(out: &mut String, frame: &str) {
    out.extend(
        frame
            .chars()
            .map(|c| if c == ';' || c == '\n' { '_' } else { c }),
    );
}

fn share(part: u64, whole: u64) -> String {
    let tenths = (part.saturating_mul(1000) + whole / 2) / whole.max(1);
    format!("{}.{}%", tenths / 10, tenths % 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_name_stays_one_frame() {
        assert_eq!(folded(&["a;b\nc 9", "f"]), "a_b_c 9;f");
        assert_eq!(
            text(&(vec!["a\nb", "f"], 2), 3),
            "2 hits, 66.7%\n    f\n    a_b\n"
        );
    }
}
