//! RE2 patterns over bytes, matched against the whole subject.

use bytes::Bytes;
use regex_automata::meta::Regex;
use regex_syntax::hir::{Class, ClassBytes, ClassBytesRange, Hir, HirKind, Look, Repetition};

use super::re2;
use crate::{Error, Result};

/// RE2's cap on counted repeats, which nested ones share.
const MAX_REPEAT: u32 = 1000;

#[derive(Clone, Debug)]
pub struct Pattern(Matcher);

#[derive(Clone, Debug)]
enum Matcher {
    /// Clients spell an exact match as a pattern, and compiling one costs more than a read.
    Literal(Bytes),
    Regex(Regex),
    OneOf(Vec<String>),
}

impl Pattern {
    pub fn new(pattern: &[u8]) -> Result<Self> {
        Matcher::new(pattern).map(Self).map_err(|fault| {
            let pattern = pattern.escape_ascii().to_string();
            Error::invalid(format!("invalid RE2 pattern \"{pattern:.200}\": {fault}"))
        })
    }

    pub(super) fn one_of(names: Vec<String>) -> Self {
        Self(Matcher::OneOf(names))
    }

    /// The only subject that matches, if there is just one.
    pub fn literal(&self) -> Option<&Bytes> {
        match &self.0 {
            Matcher::Literal(literal) => Some(literal),
            Matcher::Regex(_) | Matcher::OneOf(_) => None,
        }
    }

    pub fn matches(&self, subject: &[u8]) -> bool {
        match &self.0 {
            Matcher::Literal(literal) => literal == subject,
            Matcher::Regex(regex) => regex.is_match(subject),
            Matcher::OneOf(names) => names.iter().any(|name| name.as_bytes() == subject),
        }
    }
}

impl Matcher {
    fn new(pattern: &[u8]) -> Result<Self, String> {
        if pattern.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Ok(Self::Literal(Bytes::copy_from_slice(pattern)));
        }
        let parsed =
            regex_syntax::parse(&re2::translate(pattern)?).map_err(|error| match error {
                regex_syntax::Error::Parse(error) => error.kind().to_string(),
                regex_syntax::Error::Translate(error) => error.kind().to_string(),
                other => other.to_string(),
            })?;
        let body = to_latin1(&parsed, MAX_REPEAT)?;
        if let HirKind::Literal(literal) = body.kind() {
            return Ok(Self::Literal(Bytes::copy_from_slice(&literal.0)));
        }
        Regex::builder()
            .configure(Regex::config().utf8_empty(false))
            .build_from_hir(&Hir::concat(vec![Hir::look(Look::Start), body, Hir::look(Look::End)]))
            .map(Self::Regex)
            .map_err(|error| error.to_string())
    }
}

/// Makes each code point up to U+00FF match the byte of that value, and the rest nothing.
fn to_latin1(hir: &Hir, repeats_left: u32) -> Result<Hir, String> {
    let each = |parts: &[Hir]| -> Result<Vec<Hir>, String> {
        parts.iter().map(|part| to_latin1(part, repeats_left)).collect()
    };
    Ok(match hir.kind() {
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0)
            .chars()
            .map(u8::try_from)
            .collect::<Result<Vec<u8>, _>>()
            .map_or_else(|_| Hir::fail(), Hir::literal),
        HirKind::Class(Class::Unicode(class)) => {
            Hir::class(Class::Bytes(ClassBytes::new(class.iter().filter_map(|range| {
                let start = u8::try_from(range.start()).ok()?;
                Some(ClassBytesRange::new(start, u8::try_from(range.end()).unwrap_or(0xff)))
            }))))
        }
        HirKind::Repetition(repetition) => {
            let count = repetition.max.unwrap_or(repetition.min).max(1);
            if count > repeats_left {
                return Err(format!("a repeat count is above {MAX_REPEAT}"));
            }
            let sub = Box::new(to_latin1(&repetition.sub, repeats_left / count)?);
            Hir::repetition(Repetition { sub, ..*repetition })
        }
        HirKind::Capture(capture) => to_latin1(&capture.sub, repeats_left)?,
        HirKind::Concat(parts) => Hir::concat(each(parts)?),
        HirKind::Alternation(parts) => Hir::alternation(each(parts)?),
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => hir.clone(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_in_re2() {
        let cases: &[(&[u8], &[u8], bool)] = &[
            (b"", b"", true),
            (b"", b"a", false),
            (b"a|b", b"ab", false),
            (b"a.c", b"a\xffc", true),
            (b"a.c", b"a\nc", false),
            (br"a\Cc", b"a\nc", true),
            (br"a\\C", br"a\C", true),
            (b"..", "é".as_bytes(), true),
            (br"\<a\>", b"<a>", true),
            (br"\Qa.*\E+", b"a.**", true),
            (br"\101\0\x41\x{41}", b"A\0AA", true),
            (b"a{", b"a{", true),
            (b"a{,3}", b"a{,3}", true),
            (b"a{2,3}", b"aaa", true),
            (b"[[a]", b"[", true),
            (b"[]a]", b"]", true),
            (b"[a&&b]", b"&", true),
            (b"[a~~b-]", b"-", true),
            (b"[+--]", b",", true),
            (br"[\d-z]", b"-", true),
            (b"[^a]", b"\x80", true),
            (b"[\x80-\xff]+", b"\x80\xfe", true),
            (b"[[:alpha:]]+", b"abc", true),
            (br"\s", b"\x0b", false),
            (br"\w", b"\xe9", false),
            (br"[\W]", b"\xe9", true),
            (br"\pL\p{^L}", b"\xe91", true),
            (b"(?i)\xe9k", b"\xc9K", true),
            (br"a\b.", b"a\xe9", true),
            (b"(?P<name>a)(?s:.)", b"a\n", true),
            (b"a b#", b"a b#", true),
            (b"^a$", b"a\n", false),
        ];
        for (pattern, subject, expected) in cases {
            let found = Pattern::new(pattern).unwrap().matches(subject);
            assert_eq!(
                found,
                *expected,
                "{} on {}",
                pattern.escape_ascii(),
                subject.escape_ascii()
            );
        }
    }

    #[test]
    fn every_byte_survives_the_quoting_that_clients_use() {
        let subject: Vec<u8> = (0..=255).collect();
        let mut quoted = Vec::new();
        for &byte in &subject {
            if byte.is_ascii() && !byte.is_ascii_alphanumeric() && byte != b'_' {
                quoted.push(b'\\');
            }
            quoted.push(byte);
        }
        assert_eq!(Pattern::new(&quoted).unwrap().literal(), Some(&subject.into()));
    }

    #[test]
    fn what_re2_rejects_is_rejected() {
        let patterns = [
            "(a",
            "a)|(b",
            "[a",
            "a\\",
            r"(a)\1",
            r"\y",
            "a{1001}",
            "(a{100}){100}",
            "(?x)a",
            "(?=a)",
            "[z-a]",
            r"\x{100}",
            "*a",
            "[[:nope:]]",
        ];
        for pattern in patterns {
            assert!(Pattern::new(pattern.as_bytes()).is_err(), "{pattern}");
        }
    }
}
