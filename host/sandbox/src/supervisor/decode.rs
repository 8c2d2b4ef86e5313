//! Turns the worker's bytes into a message whose parts are all of a sane size.

use anyhow::{Result, ensure};
use postcard::de_flavors::{Flavor, Slice};
use serde::de::DeserializeOwned;

use crate::limits::{Limit, MAX_NAME_BYTES, MAX_PARTS, MAX_STRUCTURE_BYTES};
use crate::protocol::Action;
use crate::wire::WorkerMessage;

/// Decodes and checks the body of one frame from the worker.
pub fn decode(frame: &[u8]) -> Result<WorkerMessage> {
    let reply = metered(frame, MAX_STRUCTURE_BYTES)?;
    match &reply {
        WorkerMessage::Question(question) => question.names().into_iter().try_for_each(names)?,
        WorkerMessage::Action(action) => check_action(action)?,
        WorkerMessage::Ready | WorkerMessage::Returned(_) | WorkerMessage::Failed(_) => {}
    }
    Ok(reply)
}

/// Decodes a frame that has at most `most` bytes outside its strings.
pub(super) fn metered<T: DeserializeOwned>(frame: &[u8], most: usize) -> Result<T> {
    let mut structure = 0;
    let mut from = postcard::Deserializer::from_flavor(Metered {
        bytes: Slice::new(frame),
        structure: &mut structure,
        most,
    });
    let message = T::deserialize(&mut from);
    let rest = from.finalize()?;
    ensure!(structure <= most, Limit::MessageSize);
    let message = message?;
    ensure!(rest == 0, "bytes follow the message");
    Ok(message)
}

/// Counts tags, lengths and numbers, which postcard reads a byte at a time, and not strings.
struct Metered<'a> {
    bytes: Slice<'a>,
    structure: &'a mut usize,
    most: usize,
}

impl<'a> Flavor<'a> for Metered<'a> {
    type Remainder = usize;
    type Source = &'a [u8];

    fn pop(&mut self) -> postcard::Result<u8> {
        *self.structure += 1;
        if *self.structure > self.most {
            return Err(postcard::Error::DeserializeUnexpectedEnd);
        }
        self.bytes.pop()
    }

    fn size_hint(&self) -> Option<usize> {
        self.bytes.size_hint()
    }

    fn try_take_n(&mut self, count: usize) -> postcard::Result<&'a [u8]> {
        self.bytes.try_take_n(count)
    }

    fn finalize(self) -> postcard::Result<usize> {
        self.bytes.finalize().map(<[u8]>::len)
    }
}

fn check_action(action: &Action) -> Result<()> {
    match action {
        Action::Rows { table, .. } => {
            names([&table.name])?;
            names(table.columns.iter().map(|column| &column.name))?;
            names(table.columns.iter().map(|column| &column.unit))
        }
        Action::Histogram(histogram) => names([&histogram.name, &histogram.unit]),
        Action::TickEvery(_)
        | Action::Stop
        | Action::Print(_)
        | Action::Note(_)
        | Action::PrintEvents(_) => Ok(()),
    }
}

fn names<'a>(list: impl IntoIterator<Item = &'a String>) -> Result<()> {
    for (index, name) in list.into_iter().enumerate() {
        ensure!(index < MAX_PARTS, Limit::Parts);
        ensure!(name.len() <= MAX_NAME_BYTES, Limit::NameLength);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use probebox_output::{Column, Layout, Role, Table, Value};
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::protocol::{Question, Request};

    fn encode(reply: &WorkerMessage) -> Vec<u8> {
        postcard::to_stdvec(reply).unwrap()
    }

    fn rows(name: String, rows: Vec<Vec<Value>>) -> WorkerMessage {
        let columns = vec![Column {
            name: name.clone(),
            unit: String::new(),
            role: Role::Sum,
        }];
        WorkerMessage::Action(Action::Rows {
            table: Table { name, columns },
            layout: Layout::Print,
            rows,
        })
    }

    fn attach(sites: Vec<u32>, reads: Vec<String>) -> WorkerMessage {
        WorkerMessage::Question(Question::Attach(Request {
            sites,
            reads,
            ..Request::default()
        }))
    }

    fn replies() -> impl Strategy<Value = WorkerMessage> {
        let value = prop_oneof![
            Just(Value::Null),
            any::<i64>().prop_map(Value::Signed),
            any::<f64>().prop_map(Value::Real),
            any::<String>().prop_map(Value::Text),
        ];
        prop_oneof![
            any::<String>().prop_map(|text| WorkerMessage::Action(Action::Print(text))),
            (any::<String>(), vec(vec(value, 0..4), 0..4))
                .prop_map(|(name, cells)| rows(name, cells)),
            (any::<Vec<u32>>(), vec(any::<String>(), 0..4))
                .prop_map(|(sites, reads)| attach(sites, reads)),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(2000)
        })]

        #[test]
        fn a_message_arrives_as_it_was_sent(reply in replies()) {
            let frame = encode(&reply);
            prop_assert_eq!(encode(&decode(&frame).unwrap()), frame);
        }

        #[test]
        fn a_frame_that_is_cut_or_padded_is_refused(reply in replies(), cut: prop::sample::Index, extra: u8) {
            let mut frame = encode(&reply);
            prop_assert!(decode(&frame[..cut.index(frame.len())]).is_err());
            frame.push(extra);
            prop_assert!(decode(&frame).is_err());
        }

        #[test]
        fn a_damaged_frame_never_decodes_to_more_than_it_holds(
            reply in replies(),
            damage in vec(any::<(prop::sample::Index, u8)>(), 1..4),
        ) {
            let mut frame = encode(&reply);
            for (place, byte) in damage {
                *place.get_mut(&mut frame) = byte;
            }
            prop_assert!(decode(&frame).map_or(0, |reply| encode(&reply).len()) <= frame.len());
        }
    }

    #[test]
    fn a_list_that_promises_billions_of_items_is_refused() {
        let mut frame = encode(&rows(String::new(), Vec::new()));
        frame.pop();
        frame.extend([0xff; 8].into_iter().chain([0x7f]));
        assert!(decode(&frame).is_err());
    }

    #[test]
    fn each_size_has_its_limit() {
        let limit = |reply| {
            decode(&encode(&reply))
                .err()
                .map(|e| e.downcast::<Limit>().unwrap())
        };
        let named = |length| rows("x".repeat(length), Vec::new());
        assert_eq!(limit(named(MAX_NAME_BYTES)), None);
        assert_eq!(limit(named(MAX_NAME_BYTES + 1)), Some(Limit::NameLength));

        let reading = |count| attach(Vec::new(), vec![String::new(); count]);
        assert_eq!(limit(reading(MAX_PARTS)), None);
        assert_eq!(limit(reading(MAX_PARTS + 1)), Some(Limit::Parts));

        let text = "x".repeat(2 * MAX_STRUCTURE_BYTES);
        assert_eq!(limit(WorkerMessage::Action(Action::Print(text))), None);
        let sites = vec![0; MAX_STRUCTURE_BYTES];
        assert_eq!(limit(attach(sites, Vec::new())), Some(Limit::MessageSize));
    }
}
