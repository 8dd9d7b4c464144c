//! Rewrites an RE2 pattern in Latin-1 as a Rust pattern with the same meaning.
//!
//! The two differ in small ways that break exact matches silently: `\<` is a word boundary
//! in Rust, and `&&` in a class an intersection. So every literal is written out by number.

use regex_syntax::ast::ClassAsciiKind;

type Result<T> = std::result::Result<T, &'static str>;

pub fn translate(pattern: &[u8]) -> Result<String> {
    let mut translator = Translator { rest: pattern, out: String::new() };
    while let Some(byte) = translator.next() {
        translator.token(byte)?;
    }
    Ok(translator.out)
}

struct Translator<'a> {
    rest: &'a [u8],
    out: String,
}

/// What can stand both inside and outside square brackets.
enum Atom {
    Byte(u8),
    Class(String),
}

impl<'a> Translator<'a> {
    fn token(&mut self, byte: u8) -> Result<()> {
        match byte {
            b'\\' if self.eat(b"C") => self.out.push_str("(?s:.)"),
            b'\\' if self.eat(b"A") => self.out.push_str(r"\A"),
            b'\\' if self.eat(b"z") => self.out.push_str(r"\z"),
            b'\\' if self.eat(b"b") => self.out.push_str(r"(?-u:\b)"),
            b'\\' if self.eat(b"B") => self.out.push_str(r"(?-u:\B)"),
            b'\\' if self.eat(b"Q") => {
                while let Some(byte) = (!self.eat(br"\E")).then(|| self.next()).flatten() {
                    self.push(Atom::Byte(byte));
                }
            }
            b'\\' => {
                let atom = self.escape()?;
                self.push(atom);
            }
            b'[' => self.class()?,
            b'(' if self.eat(b"?") => self.group()?,
            b'{' => self.repeat_or_brace(),
            b'(' | b')' | b'|' | b'*' | b'+' | b'?' | b'.' | b'^' | b'$' => {
                self.out.push(byte.into());
            }
            _ => self.push(Atom::Byte(byte)),
        }
        Ok(())
    }

    fn escape(&mut self) -> Result<Atom> {
        let is_octal = |byte: &u8| (b'0'..=b'7').contains(byte);
        let start = self.rest;
        let letter = self.next().ok_or("it ends with a backslash")?;
        let perl_class = |members: &str| {
            let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
            Ok(Atom::Class(format!("[{negation}{members}]")))
        };
        let byte = match letter {
            b'd' | b'D' => return perl_class("0-9"),
            b's' | b'S' => return perl_class(r"\t\n\f\r\x20"),
            b'w' | b'W' => return perl_class("0-9A-Za-z_"),
            b'p' | b'P' => return self.unicode_class(letter == b'P'),
            b'a' => 0x07,
            b'f' => 0x0c,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'v' => 0x0b,
            b'x' => number(self.braced_or(2)?, 16)?,
            b'0'..=b'7' if letter == b'0' || self.rest.first().is_some_and(is_octal) => {
                let digits;
                (digits, self.rest) =
                    start.split_at(start.iter().take(3).take_while(|b| is_octal(b)).count());
                number(digits, 8)?
            }
            _ if letter.is_ascii_alphanumeric() => return Err("it has an unknown escape"),
            _ => letter,
        };
        Ok(Atom::Byte(byte))
    }

    fn unicode_class(&mut self, negated: bool) -> Result<Atom> {
        let name = self.braced_or(1)?;
        let (name, negated) = name.strip_prefix(b"^").map_or((name, negated), |n| (n, !negated));
        let letter = if negated { 'P' } else { 'p' };
        Ok(Atom::Class(format!(r"\{letter}{{{}}}", name.escape_ascii())))
    }

    fn class(&mut self) -> Result<()> {
        let opening = if self.eat(b"^") { "[^" } else { "[" };
        self.out.push_str(opening);
        // The first member may be a closing bracket.
        loop {
            let low = self.class_atom()?;
            let starts_range =
                matches!((&low, self.rest), (Atom::Byte(_), [b'-', end, ..]) if *end != b']');
            self.push(low);
            if starts_range {
                self.next();
                self.out.push('-');
                let high = self.class_atom()?;
                self.push(high);
            }
            if self.eat(b"]") {
                self.out.push(']');
                return Ok(());
            }
        }
    }

    fn class_atom(&mut self) -> Result<Atom> {
        if let Some(named) = self.rest.strip_prefix(b"[:")
            && let Some(length) = named.windows(2).position(|pair| pair == b":]")
        {
            let name = String::from_utf8_lossy(&named[..length]);
            ClassAsciiKind::from_name(name.strip_prefix('^').unwrap_or(&name))
                .ok_or("it names an unknown character class")?;
            self.rest = &named[length + 2..];
            return Ok(Atom::Class(format!("[:{name}:]")));
        }
        match self.next().ok_or("a character class is not closed")? {
            b'\\' => self.escape(),
            byte => Ok(Atom::Byte(byte)),
        }
    }

    /// What follows `(?`: a name, or flags.
    fn group(&mut self) -> Result<()> {
        const UNSUPPORTED: &str = "it has an unsupported group";
        if self.eat(b"P<") || self.eat(b"<") {
            let name = self.take_while(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            self.out.push('(');
            return (!name.is_empty() && self.eat(b">")).ok_or(UNSUPPORTED);
        }
        let flags = self.take_while(|byte| b"imsU-".contains(&byte));
        let end = self.next().filter(|end| b":)".contains(end)).ok_or(UNSUPPORTED)?;
        self.out.push_str(&format!("(?{}{}", flags.escape_ascii(), char::from(end)));
        Ok(())
    }

    /// A brace is a literal unless a count follows it.
    fn repeat_or_brace(&mut self) {
        let after_brace = self.rest;
        let counts = self.take_while(|byte| byte.is_ascii_digit() || byte == b',');
        let commas = counts.iter().filter(|&&byte| byte == b',').count();
        if counts.first().is_some_and(u8::is_ascii_digit) && commas <= 1 && self.eat(b"}") {
            self.out.push_str(&format!("{{{}}}", counts.escape_ascii()));
        } else {
            self.rest = after_brace;
            self.push(Atom::Byte(b'{'));
        }
    }

    /// The text between braces, or else the next `count` bytes.
    fn braced_or(&mut self, count: usize) -> Result<&'a [u8]> {
        let text = if self.eat(b"{") {
            let inside = self.take_while(|byte| byte != b'}');
            self.eat(b"}").then_some(inside)
        } else {
            self.rest.split_off(..count)
        };
        text.ok_or("an escape is cut short")
    }

    fn push(&mut self, atom: Atom) {
        match atom {
            Atom::Byte(byte) => self.out.push_str(&format!(r"\x{byte:02x}")),
            Atom::Class(class) => self.out.push_str(&class),
        }
    }

    fn next(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn eat(&mut self, text: &[u8]) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, test: impl Fn(u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.iter().take_while(|&&b| test(b)).count());
        taken
    }
}

fn number(digits: &[u8], radix: u32) -> Result<u8> {
    u8::from_str_radix(&String::from_utf8_lossy(digits), radix)
        .or(Err("a numeric escape is not a byte"))
}
