//! What an expression starts from: a variable, a global, the result or a word of the machine.

use anyhow::{Result, bail};
use probebox_diagnostic::{invalid, not_found};

use super::check::TypeChecker;
use super::expression::Root;
use super::object::Object;
use super::provenance::Provenance;
use super::scope::Local;
use super::storage::{Available, Storage, Word};
use super::{Base, Use, globals};
use crate::error::did_you_mean;
use crate::types::Signature;

impl<'a> TypeChecker<'_, 'a> {
    pub fn root(&mut self, root: &Root) -> Result<Object<'a>> {
        let (site, convention) = (self.scope.site, self.scope.convention());
        match root {
            Root::Variable(name) => self.variable(name),
            Root::Global(name) => self.global(name),
            Root::Retval => self.retval(),
            Root::Argument(number) => {
                let word = match &site.code {
                    Some(code) if code.at_entry && !site.is_return => {
                        Ok(Base::Argument(*number).into())
                    }
                    _ => Err("`$argN` exists only at a function's entry".into()),
                };
                Ok(self.machine_word("`$argN`", word))
            }
            Root::StackPointer => Ok(self.machine_word("the stack", Ok(Base::Stack.into()))),
            Root::StackWord(number) => {
                let offset = i64::from(*number) * i64::from(self.word());
                let word = Word::from(Base::Stack).plus(offset).load(false, false);
                Ok(self.machine_word("the stack", Ok(word)))
            }
            Root::Register(name) => {
                let registers = convention.registers;
                let known = [Some(name.as_str()), name.strip_prefix('r')];
                let Some(register) = registers.iter().find(|it| known.contains(&Some(it))) else {
                    let help = format!("there are {}", registers.join(", "));
                    bail!(invalid(format!("there is no register `%{name}`")).help(help));
                };
                Ok(self.machine_word("a register", Ok(Base::Register(register).into())))
            }
            Root::Immediate(value) => {
                self.raw("a number, taken as an address,");
                let storage = Base::Constant(*value as u64).into();
                Ok(Object::untyped(storage, self.word()))
            }
            Root::Memory(address) => {
                Ok(self.raw_memory(Ok(Base::Address(*address).into()), 0, false))
            }
            Root::PastSymbol(name, offset) => {
                let start = self.global(name)?.storage.address(0);
                Ok(self.raw_memory(start, *offset, false))
            }
        }
    }

    fn variable(&mut self, name: &str) -> Result<Object<'a>> {
        let scope = self.scope;
        let mut locals = scope.locals()?;
        if locals.iter().all(|local| local.name != name) {
            locals.extend(scope.syscall_arguments(&locals)?);
            locals.extend(scope.container_locals()?);
        }
        if let Some(local) = locals.iter().find(|local| local.name == name) {
            return self.local(local);
        }
        // Without debug info, the name may be that of a local.
        if let Some(die) = scope.die()
            && let Some(global) = globals::find(scope.catalog, Some(die), name, false)?
            && let Some(ty) = global.ty
        {
            self.note(Use::Global(name.into()));
            return Ok(Object::new(ty, global.storage));
        }
        let names = || locals.iter().map(|local| local.name.as_str());
        let help = bpftrace_help(name).or_else(|| did_you_mean(name, names()));
        let help = help.unwrap_or_else(|| {
            let names = names().take(20).collect::<Vec<_>>().join(", ");
            let names = if names.is_empty() { "nothing" } else { &names };
            let limited = scope.die().is_none() && scope.site.code.is_some();
            let limit = if limited {
                "; locals need the debug package"
            } else {
                ""
            };
            format!("it has {names}{limit}; for any file's global, write `@{name}`")
        });
        bail!(not_found(format!("there is no variable `{name}` here")).help(help))
    }

    pub fn local(&mut self, local: &Local<'a>) -> Result<Object<'a>> {
        let object = self.scope.object(local)?;
        self.note(local.used.clone());
        self.provenance = local.provenance();
        if self.provenance != Provenance::Kernel {
            self.note(Use::UserMemory);
        }
        if object.overlaps.stale && object.storage.exists() {
            self.note(Use::StackSlot);
        }
        Ok(object)
    }

    fn global(&mut self, name: &str) -> Result<Object<'a>> {
        let catalog = self.scope.catalog;
        let Some(global) = globals::find(catalog, self.scope.die(), name, true)? else {
            let mut names = Vec::new();
            for source in catalog.near() {
                names.extend(source.image()?.symbols.data.iter().map(|it| it.name));
            }
            let help = did_you_mean(name, names);
            bail!(not_found(format!("there is no global `{name}`")).helps(help));
        };
        self.note(Use::Global(name.into()));
        Ok(match global.ty {
            Some(ty) => Object::new(ty, global.storage),
            None => {
                self.raw("a symbol of unknown type");
                Object::untyped(global.storage, self.word())
            }
        })
    }

    fn retval(&mut self) -> Result<Object<'a>> {
        if !self.scope.site.is_return {
            let help = "add %return to the place";
            bail!(invalid("`$retval` exists only where a function returns").help(help));
        }
        self.note(Use::Variable);
        Ok(match self.scope.signature()? {
            Some(Signature { result, .. }) => {
                Object::new(result.clone(), self.scope.result(&result)?)
            }
            None => self.machine_word("a result of unknown type", Ok(Base::Retval.into())),
        })
    }

    fn machine_word(&mut self, what: &str, word: Available<Word>) -> Object<'a> {
        self.raw(what);
        let bits = self.word() * 8;
        let storage = match self.scope.site.code {
            Some(_) => word.map(|word| Word { bits, ..word }).into(),
            None => Storage::missing("a tracepoint has only its fields"),
        };
        Object::untyped(storage, self.word())
    }
}

/// For the names that bpftrace has built in.
fn bpftrace_help(name: &str) -> Option<String> {
    let is_numbered = name
        .strip_prefix("arg")
        .is_some_and(|number| number.parse::<u8>().is_ok());
    Some(match name {
        "retval" | "comm" | "pid" | "tid" | "cpu" => format!("did you mean `${name}`?"),
        _ if is_numbered || name == "args" => {
            "parameters and fields go by their own names, which `probebox vars PLACE` lists"
                .to_owned()
        }
        _ => return None,
    })
}
