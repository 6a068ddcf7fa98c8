//! Normalises SQL into a label such as `select stock from items where id = ?`.
//!
//! Literals and the values that need no quotes become `?`, and lists collapse so that their length makes no new label.
//! A statement must start with a known verb, so that bytes which are not SQL are never shown.

use std::ops::Range;

use super::label::{Label, Words, is_among};
use super::sql_lexer::{Dialect, Lexer, Token};

/// The verbs of statements in which a bare word after `=` is a column.
static QUERY_VERBS: Words = Words::new(
    "select insert update delete replace merge with values table call explain describe desc prepare execute declare \
    show do handler",
);
static OTHER_VERBS: Words = Words::new(
    "abort alter analyze backup begin binlog cache change check checkpoint checksum clone close cluster comment commit \
    copy create deallocate discard drop end fetch flush get grant help import install kill listen load lock move notify \
    optimize purge reassign refresh reindex release rename repair reset restart revoke rollback savepoint security set \
    shutdown signal start stop truncate uninstall unlisten unlock use vacuum xa",
);
/// A sign after one of these keywords belongs to the number that follows.
static BEFORE_OPERAND: Words = Words::new(
    "and between by case default else having in interval like limit not offset on or return select then to when where",
);

/// How a text begins, which is evidence of whether the text is SQL.
#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    Verb,
    /// The text has only white space and comments, as far as it can be read.
    Blank,
    Other,
}

/// Writes the label of `text` to the empty `label`. `is_cut` says that the end of the text was not copied.
pub fn normalise(text: &[u8], is_cut: bool, dialect: Dialect, label: &mut Label) -> Opening {
    let mut lexer = Lexer { rest: text, is_cut, dialect };
    let mut writer = Writer::new(label, dialect);
    let mut is_whole = !is_cut;
    while !writer.label.is_cut
        && let Some((token, is_spaced)) = lexer.next()
    {
        if writer.statement.kind == Kind::Password
            && !matches!(token, Token::Word(word) if is_among(word, ["by"]))
        {
            writer.label.push(b" ?");
            is_whole = true;
            break;
        } else if writer.write(token, is_spaced).is_none() {
            is_whole = false;
            break;
        }
    }
    if !is_whole {
        writer.drop_repeated_item();
    }
    let opening = writer.opening;
    let kept = label.text().iter().rposition(|byte| !b",; ".contains(byte));
    if !label.is_cut {
        label.truncate(kept.map_or(0, |last| last + 1));
    }
    label.is_cut |= !is_whole;
    if opening == Opening::Other || (opening == Opening::Blank && is_whole) {
        *label = Label::new();
        label.push(if opening == Opening::Other { b"other statement" } else { b"empty statement" });
    }
    opening
}

/// Says whether a label is that of a statement which only starts a transaction.
pub fn is_begin(label: &[u8]) -> bool {
    let starts_with =
        |verb: &str| label.get(..verb.len()).is_some_and(|start| is_among(start, [verb]));
    starts_with("begin") || starts_with("start transaction")
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Kind {
    #[default]
    BeforeVerb,
    Query,
    /// The statement began with CREATE or ALTER, and the kind of object comes next.
    BeforeObject,
    /// The statement may have a password.
    Account,
    /// The rest of the text may be a password.
    Password,
    Other,
}

/// Tokens that are being left out of the label.
#[derive(Clone, Copy, PartialEq)]
enum Hidden {
    /// The value of a setting, which needs no quotes.
    Value,
    /// A row after the first.
    Row,
}

#[derive(Default)]
struct Statement {
    kind: Kind,
    has_set: bool,
    depth: usize,
    /// What is being left out, and the depth of brackets at which that began.
    hidden: Option<(Hidden, usize)>,
    /// The depth of brackets at which a list of rows is being read.
    rows_depth: Option<usize>,
    /// Where the current and the previous item of the innermost list are in the label.
    item_start: usize,
    previous_item: Range<usize>,
}

struct Writer<'a, 'b> {
    label: &'b mut Label,
    dialect: Dialect,
    opening: Opening,
    statement: Statement,
    /// The last two tokens that were written, the latest first.
    previous: [Token<'a>; 2],
}

impl<'a, 'b> Writer<'a, 'b> {
    fn new(label: &'b mut Label, dialect: Dialect) -> Self {
        let previous = [Token::Symbol(b';'); 2];
        Self { label, dialect, opening: Opening::Blank, statement: Statement::default(), previous }
    }

    /// Returns `None` if the label must end here.
    fn write(&mut self, token: Token<'a>, is_spaced: bool) -> Option<()> {
        match token {
            Token::Doubt => return None,
            Token::Symbol(b';') if self.statement.kind == Kind::BeforeVerb => {}
            Token::Symbol(b';') => {
                self.statement = Statement::default();
                self.push(token, is_spaced);
            }
            Token::Symbol(b'(' | b'{') if self.statement.kind == Kind::BeforeVerb => {
                self.statement.depth += usize::from(token == Token::Symbol(b'('));
                self.push(token, is_spaced);
            }
            _ if self.statement.kind == Kind::BeforeVerb => {
                return self.write_verb(token, is_spaced);
            }
            _ if self.hides(token, is_spaced) => {}
            Token::Word(word) if is_among(word, ["null"]) && !self.follows(["is", "not"]) => {
                self.push(Token::Literal, is_spaced);
            }
            Token::Word(word) => {
                self.push(token, is_spaced);
                if self.statement.kind != Kind::Query {
                    self.note_keyword(word);
                }
            }
            Token::Literal => self.write_literal(is_spaced),
            Token::Symbol(symbol) => self.write_symbol(symbol, is_spaced),
        }
        Some(())
    }

    #[inline]
    fn push(&mut self, token: Token<'a>, is_spaced: bool) {
        if is_spaced && !self.label.text().is_empty() {
            self.label.push_byte(b' ');
        }
        match token {
            Token::Word(word) => self.label.push(word),
            Token::Symbol(symbol) => self.label.push_byte(symbol),
            Token::Literal | Token::Doubt => self.label.push_byte(b'?'),
        }
        self.previous = [token, self.previous[0]];
    }

    fn follows<const N: usize>(&self, words: [&str; N]) -> bool {
        matches!(self.previous[0], Token::Word(word) if is_among(word, words))
    }

    fn write_verb(&mut self, token: Token<'a>, is_spaced: bool) -> Option<()> {
        self.statement.kind = match token {
            Token::Word(word) if is_among(word, ["select"]) || QUERY_VERBS.has(word) => Kind::Query,
            Token::Word(word) if is_among(word, ["create", "alter"]) => Kind::BeforeObject,
            Token::Word(word) if is_among(word, ["set", "grant", "change", "start", "clone"]) => {
                Kind::Account
            }
            Token::Word(word) if OTHER_VERBS.has(word) => Kind::Other,
            _ => {
                if self.opening == Opening::Blank {
                    self.opening = Opening::Other;
                }
                return None;
            }
        };
        self.opening = Opening::Verb;
        self.push(token, is_spaced);
        self.statement.has_set = self.follows(["set"]);
        Some(())
    }

    /// Follows a statement that is not a query, to find where a password or a setting's value starts.
    fn note_keyword(&mut self, word: &[u8]) {
        let statement = &mut self.statement;
        statement.kind = match statement.kind {
            _ if is_among(word, ["identified"]) => Kind::Password,
            Kind::Account if is_among(word, ["password"]) => Kind::Password,
            Kind::BeforeObject if is_among(word, ["user", "role", "group", "server"]) => {
                Kind::Account
            }
            Kind::BeforeObject if !is_among(word, ["or", "replace"]) => Kind::Other,
            kind => kind,
        };
        let is_before_value =
            is_among(word, ["to", "names", "role", "authorization", "zone", "schema", "charset"])
                || (statement.kind == Kind::Account && is_among(word, ["set"]));
        if statement.has_set && is_before_value {
            statement.hidden = Some((Hidden::Value, statement.depth));
        }
        statement.has_set |= is_among(word, ["set"]);
    }

    /// Says whether `token` is part of something that is being left out.
    fn hides(&mut self, token: Token<'a>, is_spaced: bool) -> bool {
        let Some((hidden, start_depth)) = self.statement.hidden else { return false };
        let is_outermost = self.statement.depth == start_depth;
        let is_mysql = self.dialect == Dialect::MySql;
        match (token, hidden) {
            (Token::Symbol(b'(' | b'['), _) => self.statement.depth += 1,
            (Token::Symbol(b')'), Hidden::Row) if self.statement.depth == start_depth + 1 => {
                (self.statement.depth, self.statement.hidden) = (start_depth, None);
                return true;
            }
            (Token::Symbol(b')' | b']'), _) if !is_outermost => self.statement.depth -= 1,
            // After a comma, PostgreSQL's SET has another value and MySQL's has another setting.
            (Token::Symbol(b','), Hidden::Value) if !is_mysql && start_depth == 0 => {}
            (Token::Symbol(b',' | b')' | b']'), _) if is_outermost => self.statement.hidden = None,
            // No row follows the comma that was left out, so the comma is put back.
            (_, Hidden::Row) if is_outermost => {
                self.statement.hidden = None;
                self.push(Token::Symbol(b','), false);
            }
            // MariaDB has `SET STATEMENT name = value FOR statement`.
            (Token::Word(word), _) if is_mysql && is_outermost && is_among(word, ["for"]) => {
                self.statement = Statement::default();
                self.push(token, is_spaced);
                return true;
            }
            _ => {}
        }
        if hidden == Hidden::Value && self.previous[0] != Token::Literal {
            self.push(Token::Literal, is_spaced);
        }
        self.statement.hidden.is_some()
    }

    fn write_literal(&mut self, is_spaced: bool) {
        let is_signed = match self.previous {
            [Token::Symbol(b'-' | b'+'), Token::Symbol(symbol)] => !b")]".contains(&symbol),
            [Token::Symbol(b'-' | b'+'), Token::Word(word)] => BEFORE_OPERAND.has(word),
            _ => false,
        };
        if is_signed {
            self.label.truncate(self.label.text().len().saturating_sub(1));
        }
        self.push(Token::Literal, is_spaced && !is_signed);
    }

    fn write_symbol(&mut self, symbol: u8, is_spaced: bool) {
        let depth = self.statement.depth;
        let is_after_row = self.statement.rows_depth == Some(depth);
        match symbol {
            b',' if is_after_row && self.previous[0] == Token::Symbol(b')') => {
                self.statement.hidden = Some((Hidden::Row, depth));
                return;
            }
            b'(' if matches!(self.previous, [Token::Symbol(b'('), Token::Word(word)] if is_among(word, ["in"])) =>
            {
                self.statement.rows_depth = Some(depth);
            }
            // In MySQL's `a = VALUES(a), b = VALUES(b)`, VALUES is a function.
            b'(' if self.follows(["values", "value"])
                && !matches!(self.previous[1], Token::Symbol(b'=' | b'+' | b',')) =>
            {
                self.statement.rows_depth = Some(depth);
            }
            b'(' | b')' | b'=' if is_after_row => self.statement.rows_depth = None,
            _ => {}
        }
        if matches!(symbol, b',' | b')' | b']') {
            self.drop_repeated_item();
        }
        let item = self.statement.item_start..self.label.text().len();
        self.push(Token::Symbol(symbol), is_spaced);
        let (statement, end) = (&mut self.statement, self.label.text().len());
        match symbol {
            b'(' | b'[' => {
                (statement.depth, statement.item_start, statement.previous_item) =
                    (depth + 1, end, 0..0)
            }
            b')' | b']' => {
                (statement.depth, statement.previous_item) = (depth.saturating_sub(1), 0..0)
            }
            b',' if depth > 0 => (statement.item_start, statement.previous_item) = (end, item),
            b'=' if statement.kind != Kind::Query => {
                statement.hidden = Some((Hidden::Value, depth))
            }
            _ => {}
        }
    }

    /// Drops the list item that was just written if it starts with a literal and equals the item before it.
    fn drop_repeated_item(&mut self) {
        let (text, statement) = (self.label.text(), &mut self.statement);
        let item = text.get(statement.item_start..).unwrap_or_default().trim_ascii_start();
        let previous =
            text.get(statement.previous_item.clone()).unwrap_or_default().trim_ascii_start();
        if item.starts_with(b"?") && item == previous {
            self.label.truncate(statement.previous_item.end);
            statement.item_start = statement.previous_item.start;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks lines of the form `text => label`. A text that ends with `…` is cut there.
    fn check(dialect: Dialect, cases: &str) {
        for (text, expected) in cases.lines().map(|line| line.trim().split_once(" => ").unwrap()) {
            let (mut label, whole) = (Label::new(), text.trim_end_matches('…').replace('¶', "\n"));
            normalise(whole.as_bytes(), text.ends_with('…'), dialect, &mut label);
            assert_eq!(str::from_utf8(label.finish()).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn both_dialects_lose_literals_and_the_length_of_lists() {
        let cases = r"select  stock¶from items where id = 17; => select stock from items where id = ?
            SELECT -1.5e-3, a - 1, (+.5), 0xFF, x'1f', N'a''b', TRUE => SELECT ?, a - ?, (?), ?, ?, ?, ?
            select/* a */größe from t1 -- b¶where c is not null => select größe from t1 where c is not null
            select 1 from t where a in (1, -2,'c', null) => select ? from t where a in (?)
            select a where (a, b) in ((1, 2), (3, 4)) and c => select a where (a, b) in ((?)) and c
            insert into t values (1, now()), (2, default) returning a, b => insert into t values (?, now()) returning a, b
            insert into t values (1, 'a'), (2, 'b… => insert into t values (?)…
            select a where b in (1, 2, 3… => select a where b in (?…
            select 'a\\', 'b\', c' from t => select ?, ?…
            select a, tru… => select a…
            update users set password = other where a = 1 => update users set password = other where a = ?
            create table user (password text) => create table user (password text)
            alter user bob with password word valid until 'a' => alter user bob with password ?
            begin; set names word; set a.b = some-word; commit => begin; set names ?; set a.b = ?; commit
            copy t from stdin; word => copy t from stdin…
            select f(values(a), b) => select f(values(a), b)
            (select 1) => (select ?)
            word => other statement
            /* ping */ ; => empty statement
            /* a long… => …";
        check(Dialect::Postgres, cases);
        check(Dialect::MySql, cases);
    }

    #[test]
    fn each_dialect_has_its_own_quotes_and_comments() {
        let cases = r#"select "A b", $1, $$a$$, $x$ $$ $x$, E'a\'b', U&'a' => select "A b", ?, ?, ?, ?, ?
            select /* a /* b */ c */ d # e => select d # e
            select array[$1::int, $2::int] => select array[?::int]
            alter system set search_path to a, "b" => alter system set search_path to ?
            create index i on t (a) with (b = on, c = d) => create index i on t (a) with (b = ?, c = ?)"#;
        check(Dialect::Postgres, cases);
        let cases = r#"select `a b`, "c", _utf8'd' # e¶/*!5 f */ from t => select `a b`, ?, ? from t
            select /*! 'a */ b' */ c => select…
            set a=word, @b := f(c, d) => set a=?, @b := ?
            set statement a=1 for select b where c = d => set statement a=? for select b where c = d
            create user 'a'@'b' identified by word => create user ?@? identified by ?
            insert t values (1),(2),(3) on duplicate key update a=2 => insert t values (?) on duplicate key update a=?"#;
        check(Dialect::MySql, cases);
    }
}
