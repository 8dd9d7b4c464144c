//! An RE2 pattern, and subjects for it.

use ostraca_model::filter::Pattern;

use crate::{SEPARATOR, parts};

pub fn run(input: &[u8]) -> bool {
    let Some(text) = parts(input).next() else { return false };
    let quoted: String = text.iter().take(32).map(|byte| format!("\\x{byte:02x}")).collect();
    let quoted = Pattern::new(quoted.as_bytes()).expect("any bytes can be quoted");
    assert!(quoted.matches(&text[..text.len().min(32)]));

    let Ok(pattern) = Pattern::new(text) else { return false };
    // Wrapped, a pattern matches the same, but is compiled even if it is a literal.
    let wrapped = Pattern::new(&[b"(?:", text, b")|[^\\x00-\\xff]x*"].concat());
    let is_open_ended = text.windows(2).any(|pair| pair == b"\\Q");
    for subject in parts(input).chain(pattern.literal().map(|literal| &literal[..])) {
        let matches = pattern.matches(subject);
        if let Some(wrapped) = wrapped.as_ref().ok().filter(|_| !is_open_ended) {
            assert_eq!(wrapped.matches(subject), matches, "{}", subject.escape_ascii());
        }
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let patterns: [&[u8]; 6] = [
        br"row\C*",
        br"(?i)a{2,5}?[^b-d[:alpha:]\pL]+\z",
        br"\Qa.b\E|\x{e9}\101\b",
        br"(?P<name>(?s:.)|a{,3})$",
        br"[[a&&b~~c\d\]-]\<",
        b"\xff\x00(?m)^\\p{Greek}?",
    ];
    patterns.iter().map(|&pattern| [pattern, b"row1", b"aab"].join(SEPARATOR)).collect()
}
