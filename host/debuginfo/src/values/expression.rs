//! Expressions: a subset of C, and the kernel's own untyped fetches.

use probebox_diagnostic::{Diagnostic, invalid};

use crate::types::TypeName;

/// The most operators in one expression. It bounds every recursion over one.
const MAX_OPERATORS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Root {
    Variable(String),
    /// `@name`: a global, even where a local hides it.
    Global(String),
    Retval,
    /// `$argN`, from 1.
    Argument(u8),
    /// `$stack`.
    StackPointer,
    /// `$stackN`.
    StackWord(u16),
    /// `%name`.
    Register(String),
    /// `\N`.
    Immediate(i64),
    /// `@0xN`.
    Memory(u64),
    /// `@name+N`.
    PastSymbol(String, i64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Expression {
    Root(Root),
    /// `+N(inner)`, or `+uN(inner)` in user memory.
    Offset {
        inner: Box<Expression>,
        offset: i64,
        user: bool,
    },
    Field {
        inner: Box<Expression>,
        name: String,
        arrow: bool,
    },
    Index(Box<Expression>, i64),
    Deref(Box<Expression>),
    AddressOf(Box<Expression>),
    Cast(Box<Expression>, TypeName),
}

impl Expression {
    /// What the outermost operator applies to, or the root if there is none.
    fn operand(&self) -> Result<&Expression, &Root> {
        match self {
            Self::Root(root) => Err(root),
            Self::Offset { inner, .. }
            | Self::Field { inner, .. }
            | Self::Index(inner, _)
            | Self::Deref(inner)
            | Self::AddressOf(inner)
            | Self::Cast(inner, _) => Ok(inner),
        }
    }

    pub fn root(&self) -> &Root {
        self.operand().map_or_else(|root| root, Self::root)
    }

    pub fn default_name(&self) -> String {
        match self {
            Self::Field { name, .. } => name.clone(),
            _ => self.operand().map_or_else(Root::name, Self::default_name),
        }
    }
}

impl Root {
    fn name(&self) -> String {
        match self {
            Self::Variable(name)
            | Self::Global(name)
            | Self::Register(name)
            | Self::PastSymbol(name, _) => name.clone(),
            Self::Retval => "retval".into(),
            Self::Argument(number) => format!("arg{number}"),
            Self::StackPointer => "stack".into(),
            Self::StackWord(number) => format!("stack{number}"),
            Self::Immediate(_) | Self::Memory(_) => "value".into(),
        }
    }
}

pub(super) fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_word)
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

pub(super) fn parse(text: &str) -> Result<Expression, Diagnostic> {
    let mut parser = ExpressionParser {
        rest: text,
        operators: 0,
    };
    let expression = parser.unary()?;
    match parser.rest.trim() {
        "" => Ok(expression),
        _ => Err(parser.expected("`->`, `.`, `[` or `:`")),
    }
}

struct ExpressionParser<'a> {
    rest: &'a str,
    operators: usize,
}

impl<'a> ExpressionParser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(token);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), Diagnostic> {
        if self.eat(token) {
            Ok(())
        } else {
            Err(self.expected(&format!("`{token}`")))
        }
    }

    fn expected(&self, what: &str) -> Diagnostic {
        invalid(match self.rest.trim() {
            "" => format!("expected {what} at the end"),
            rest => format!("expected {what} before `{rest}`"),
        })
    }

    fn count_operator(&mut self) -> Result<(), Diagnostic> {
        self.operators += 1;
        if self.operators > MAX_OPERATORS {
            return Err(invalid(format!(
                "an expression has at most {MAX_OPERATORS} operators"
            )));
        }
        Ok(())
    }

    /// Takes the next word if `read` makes something of it.
    fn word<T>(
        &mut self,
        what: &str,
        read: impl Fn(&'a str) -> Option<T>,
    ) -> Result<T, Diagnostic> {
        let text = self.rest.trim_start();
        let (word, rest) = text.split_at(text.find(|c| !is_word(c)).unwrap_or(text.len()));
        let value = read(word).ok_or_else(|| self.expected(what))?;
        self.rest = rest;
        Ok(value)
    }

    fn identifier(&mut self, what: &str) -> Result<String, Diagnostic> {
        self.word(what, |word| is_identifier(word).then(|| word.to_owned()))
    }

    fn unsigned(&mut self) -> Result<u64, Diagnostic> {
        self.word("a number", |word| match word.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => word.parse().ok(),
        })
    }

    /// An index or a displacement, which is kept small enough for sums of them not to overflow.
    fn offset(&mut self, negative: bool) -> Result<i64, Diagnostic> {
        let size = i32::try_from(self.unsigned()?)
            .map_err(|_| invalid("an index or offset must be under 2^31"))?;
        Ok(i64::from(if negative { -size } else { size }))
    }

    /// A leading `+` or `-`, as whether it is `-`.
    fn sign(&mut self) -> Option<bool> {
        if self.rest.trim_start().starts_with("->") {
            return None;
        }
        self.eat("+")
            .then_some(false)
            .or_else(|| self.eat("-").then_some(true))
    }

    fn unary(&mut self) -> Result<Expression, Diagnostic> {
        self.count_operator()?;
        if self.eat("*") {
            return Ok(Expression::Deref(Box::new(self.unary()?)));
        }
        if self.eat("&") {
            return Ok(Expression::AddressOf(Box::new(self.unary()?)));
        }
        if let Some(to) = self.cast()? {
            return Ok(Expression::Cast(Box::new(self.unary()?), to));
        }
        let mut expression = self.primary()?;
        loop {
            let arrow = self.eat("->");
            expression = if arrow || self.eat(".") {
                let name = self.identifier("a field's name")?;
                let inner = Box::new(expression);
                Expression::Field { inner, name, arrow }
            } else if self.eat("[") {
                let negative = self.eat("-");
                let index = self.offset(negative)?;
                self.expect("]")?;
                Expression::Index(Box::new(expression), index)
            } else {
                return Ok(expression);
            };
            self.count_operator()?;
        }
    }

    /// `(words *)`. No expression has that form, so types need not be known to parse.
    fn cast(&mut self) -> Result<Option<TypeName>, Diagnostic> {
        let opened = self.rest.trim_start().strip_prefix('(');
        let Some((inside, rest)) = opened.and_then(|it| it.split_once(')')) else {
            return Ok(None);
        };
        let Ok(name) = inside.parse::<TypeName>() else {
            return Ok(None);
        };
        if name.pointers == 0 {
            let starts_operand = |c| is_word(c) || "$%@(*&".contains(c);
            if rest.trim_start().starts_with(starts_operand) {
                return Err(invalid(format!("`({inside})` is not a cast to a pointer"))
                    .help("to change an integer's type, add one such as `:s32`"));
            }
            return Ok(None);
        }
        self.rest = rest;
        Ok(Some(name))
    }

    fn parenthesised(&mut self) -> Result<Expression, Diagnostic> {
        self.expect("(")?;
        let inner = self.unary()?;
        self.expect(")")?;
        Ok(inner)
    }

    fn primary(&mut self) -> Result<Expression, Diagnostic> {
        if self.rest.trim_start().starts_with('(') {
            self.parenthesised()
        } else if let Some(negative) = self.sign() {
            let user = self.eat("u");
            let offset = self.offset(negative)?;
            Ok(Expression::Offset {
                inner: Box::new(self.parenthesised()?),
                offset,
                user,
            })
        } else {
            self.root().map(Expression::Root)
        }
    }

    fn root(&mut self) -> Result<Root, Diagnostic> {
        if self.eat("%") {
            Ok(Root::Register(self.identifier("a register")?))
        } else if self.eat("\\") {
            let sign = if self.eat("-") { -1 } else { 1 };
            Ok(Root::Immediate(
                (self.unsigned()? as i64).wrapping_mul(sign),
            ))
        } else if self.eat("@") {
            let Ok(name) = self.identifier("a symbol") else {
                return Ok(Root::Memory(self.unsigned()?));
            };
            Ok(match self.sign() {
                Some(negative) => Root::PastSymbol(name, self.offset(negative)?),
                None => Root::Global(name),
            })
        } else if self.eat("$") {
            let what = "retval, arg1 to arg32, stack or stack0 to stack2047 after `$`";
            self.word(what, special)
        } else {
            Ok(Root::Variable(self.identifier("a variable")?))
        }
    }
}

fn special(word: &str) -> Option<Root> {
    if let Some(number) = word.strip_prefix("arg") {
        let number = number.parse().ok().filter(|n| (1..=32).contains(n));
        return number.map(Root::Argument);
    }
    match word {
        "retval" => Some(Root::Retval),
        "stack" => Some(Root::StackPointer),
        _ => {
            let number = word.strip_prefix("stack")?.parse().ok()?;
            (number < 2048).then_some(Root::StackWord(number))
        }
    }
}
