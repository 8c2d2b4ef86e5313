//! Reads the pieces of a recording, which may come from anyone.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::events::Events;
use super::format::{Fact, Piece};
use super::frames;
use crate::event::batch::EventBatch;

const MAX_RECIPE_BYTES: usize = 256 << 20;
const MAX_STEP_EVENTS: usize = 1 << 16;
const MAX_STEP_BYTES: usize = 256 << 20;

/// A recording, opened as far as its recipe.
pub struct Recording {
    pub(super) name: String,
    pub(super) reader: PieceReader,
    recipe: Vec<u8>,
    args: Vec<String>,
}

impl Recording {
    /// Reads as far as the recipe and its arguments.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        Self::read(name, BufReader::new(file))
    }

    /// `name` is for messages.
    pub fn read(name: String, input: impl Read + 'static) -> Result<Self> {
        let mut reader = PieceReader {
            input: Box::new(input),
            frame: Vec::new(),
            at: 0,
            time_ns: 0,
        };
        let (args, recipe) = reader
            .opening()
            .with_context(|| format!("cannot replay {name}"))?;
        Ok(Self {
            name,
            reader,
            recipe,
            args,
        })
    }

    /// The component that was run.
    pub fn recipe_bytes(&self) -> &[u8] {
        &self.recipe
    }

    /// The recipe's arguments, as they were typed.
    pub fn args(&self) -> &[String] {
        &self.args
    }
}

pub(super) struct PieceReader {
    input: Box<dyn Read>,
    frame: Vec<u8>,
    at: usize,
    /// Of the last event.
    pub time_ns: u64,
}

impl PieceReader {
    /// Whether there is another piece.
    pub fn has_more(&mut self) -> Result<bool> {
        while self.at == self.frame.len() {
            if !frames::read_frame(&mut self.input, &mut self.frame)? {
                self.input = Box::new(std::io::empty());
                return Ok(false);
            }
            self.at = 0;
        }
        Ok(true)
    }

    /// Consumes the next piece if `accept` makes something of it.
    fn take<T>(&mut self, accept: impl FnOnce(Piece<'_>) -> Option<T>) -> Result<Option<T>> {
        if !self.has_more()? {
            return Ok(None);
        }
        let (piece, rest) = postcard::take_from_bytes(&self.frame[self.at..])?;
        let accepted = accept(piece);
        if accepted.is_some() {
            self.at = self.frame.len() - rest.len();
        }
        Ok(accepted)
    }

    fn opening(&mut self) -> Result<(Vec<String>, Vec<u8>)> {
        frames::read_header(&mut self.input)?;
        let Some((Fact::Arguments(args), _)) = self.fact()? else {
            bail!("it ends before its run began");
        };
        let mut recipe = Vec::new();
        let chunk = |piece: Piece<'_>| match piece {
            Piece::Recipe(chunk) => Some(chunk.to_vec()),
            _ => None,
        };
        while let Some(chunk) = self.take(chunk)? {
            recipe.extend(chunk);
            ensure!(
                recipe.len() <= MAX_RECIPE_BYTES,
                "its recipe is larger than {} MiB",
                MAX_RECIPE_BYTES >> 20
            );
        }
        ensure!(self.has_more()?, "it ends before its run began");
        Ok((args, recipe))
    }

    /// The next piece if it is a fact, with its size.
    pub fn fact(&mut self) -> Result<Option<(Fact, usize)>> {
        let parsed = self.take(|piece| match piece {
            Piece::Fact(json) => Some(serde_json::from_slice(json).map(|fact| (fact, json.len()))),
            _ => None,
        })?;
        Ok(parsed.transpose()?)
    }

    /// Reads the events of one step, and returns its time unless the recording is cut before that.
    /// `widths` has each attachment's number of fields.
    pub fn step(&mut self, widths: &[usize], batch: &mut EventBatch) -> Result<Option<u64>> {
        let mut bytes = 0;
        while self.has_more()? {
            let rest = &self.frame[self.at..];
            let mut events = Events::new(rest, self.time_ns);
            while batch.len() <= MAX_STEP_EVENTS && events.read(widths, batch)? {}
            bytes += rest.len() - events.rest.len();
            ensure!(
                batch.len() <= MAX_STEP_EVENTS && bytes <= MAX_STEP_BYTES,
                "a step is too large"
            );
            self.at = self.frame.len() - events.rest.len();
            self.time_ns = events.time_ns;
            if self.at < self.frame.len() {
                let now = self.take(|piece| match piece {
                    Piece::Step { now } => Some(now),
                    _ => None,
                })?;
                return now.context("a step is broken off").map(Some);
            }
        }
        Ok(None)
    }
}
