//! Builds each protocol's messages, and checks the rules that hold for every protocol.

use proptest::prelude::{any, prop, proptest};
use proptest::sample::Index;
use proptest::test_runner::Config;

use super::fuzzing::{checked_read, read_in_steps};
use super::{Conversation, Message, fuzz};
use crate::testing::seeded;

pub const CLIENT_HELLO: &[u8] = b"\x16\x03\x01\x00\x06\x01\x00\x00\x02\x03\x03";

fn describe(message: Message) -> String {
    match message {
        Message::Request { label, expects_continue } => {
            String::from_utf8_lossy(&label).into_owned()
                + if expects_continue { ", continued" } else { "" }
        }
        other => format!("{other:?}"),
    }
}

pub fn say(conversation: &mut Conversation, turn: &[u8]) -> String {
    describe(checked_read(conversation, turn, turn.len()))
}

pub fn alone(turn: impl AsRef<[u8]>) -> String {
    say(&mut Conversation::default(), turn.as_ref())
}

pub fn in_turn(turns: &[impl AsRef<[u8]>]) -> Vec<String> {
    let mut conversation = Conversation::default();
    turns.iter().map(|turn| say(&mut conversation, turn.as_ref())).collect()
}

pub fn cut(turn: impl AsRef<[u8]>, copied_bytes: usize) -> String {
    describe(checked_read(
        &mut Conversation::default(),
        &turn.as_ref()[..copied_bytes],
        turn.as_ref().len(),
    ))
}

pub fn byte_by_byte(turn: &[u8]) -> String {
    describe(read_in_steps(&mut Conversation::default(), turn, turn.len(), 1))
}

/// Frames messages that are separated by `|`, each of which starts with its kind.
pub fn postgres(messages: &str) -> Vec<u8> {
    let frame =
        |text: &[u8]| [&text[..1], &(text.len() as u32 + 3).to_be_bytes(), &text[1..]].concat();
    messages.split('|').map(str::as_bytes).flat_map(frame).collect()
}

pub fn startup(parameters: &str) -> Vec<u8> {
    [&(parameters.len() as u32 + 8).to_be_bytes(), b"\0\x03\0\0", parameters.as_bytes()].concat()
}

pub fn mysql(sequence: u8, payload: &[u8]) -> Vec<u8> {
    [&payload.len().to_le_bytes()[..3], &[sequence], payload].concat()
}

pub fn mysql_login(second_flag_byte: u8, rest: &[u8]) -> Vec<u8> {
    mysql(1, &[&[0x85, second_flag_byte, 0, 0, 0, 0, 0, 1, 45][..], &[0; 23], rest].concat())
}

/// Makes an array of each of the commands that are separated by `|`.
pub fn redis(commands: &str) -> Vec<u8> {
    let array = |command: &str| {
        let strings: Vec<_> =
            command.split(' ').map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
        format!("*{}\r\n{}", strings.len(), strings.concat()).into_bytes()
    };
    commands.split('|').flat_map(array).collect()
}

pub fn memcached(opcode: u8, key: &str) -> Vec<u8> {
    let length = key.len() as u8;
    [&[0x80, opcode, 0, length, 0, 0, 0, 0, 0, 0, 0, length], &[0; 12], key.as_bytes()].concat()
}

/// Puts the pairs in padded records of 40 bytes, so that some pairs span two records.
pub fn fastcgi(pairs: &[(&str, &str)]) -> Vec<u8> {
    let encode = |&(name, value): &(&str, &str)| {
        [
            &[name.len() as u8],
            &[0x80, 0, 0, value.len() as u8][..],
            name.as_bytes(),
            value.as_bytes(),
        ]
        .concat()
    };
    let pairs: Vec<u8> = pairs.iter().flat_map(encode).collect();
    let record =
        |kind, body: &[u8]| [&[1, kind, 0, 1, 0, body.len() as u8, 1, 0], body, &[0]].concat();
    let params = pairs.chunks(40).chain([&[][..]]).flat_map(|body| record(4, body));
    record(1, &[0, 1, 0, 0, 0, 0, 0, 0]).into_iter().chain(params).collect()
}

/// Returns turns of every protocol, with `secret` in each place that a label must not show.
fn turns_with(secret: &str) -> Vec<Vec<u8>> {
    let plant = |text: &str| text.replace('§', secret);
    let mut turns: Vec<Vec<u8>> = [
        "POST /a;§=§/b;§?§=/§#§ HTTP/1.1\r\nCookie: §\r\nContent-Length: 12\r\n\r\n§",
        "GET /a#/§/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nc\r\n§\r\n0\r\n\r\n",
        "GET http://§:§@§/a/§@§/§%20/a=§ HTTP/1.1\r\n\r\n",
        "GET http://§:§/§/§@a/ HTTP/1.1\r\n\r\n",
        "CONNECT §:§@§:1 HTTP/1.1\r\n\r\n",
        "PROXY UNKNOWN §\r\nGET §:§ HTTP/1.1\r\n\r\n",
        "AUTH § §\r\n",
        "CONFIG §\r\n§\r\n",
        "set § 0 0 12 noreply\r\n§\r\nget § §\r\n",
        "ms § 12\r\n§\r\n",
    ]
    .map(|text| plant(text).into_bytes())
    .into();
    let shared = r"select '§', 'a''§', x'§', _a'§', 1§, 0x§ /* § */ from t -- §¶where a in ('§', '§')
        select 'a\\', '§', 'b\' § ', '§', '\', ' § '
        select '表\\' § '
        select 0xe-- §¶, a$$§$$
        /* ' */ select '§' /* ' § */
        insert into t values ('§'), ('§', '); select §')
        set a = §; set session b to §; set @c := (§); set role §; set time zone §; set character set §
        alter system set a = §-§.§
        create or replace user a identified by § replace §
        alter user a identified with b as §; select §
        alter role a with encrypted password §
        set password for a = §
        change master to master_password = §
        copy t from stdin; § §
        § §";
    let only_postgres = r#"select $$§$$, $§$ $$ § $§$, E'\' §', U&'§' /* /* § */ § */ --§
        set search_path = §, "§", §"#;
    let only_mysql = r#"select "§", "a""§" /*! § */ /*+ § */ # §¶, "\" § "
        select /*!1 '*/ § ' */ 1 --§"#;
    let statements = |own: &str| {
        shared
            .lines()
            .chain(own.lines())
            .map(|line| plant(line).replace('¶', "\n"))
            .collect::<Vec<_>>()
    };
    for text in statements(only_postgres) {
        turns.push(postgres(&format!("Q{text}\0")));
        turns.push(postgres(&plant(&format!(
            "P§\0{text}\0\0\0|B§\0§\0\0\0\0\x01\0\0\0\x0c§\0\0|E§\0\0\0\0\0|S"
        ))));
    }
    for text in statements(only_mysql) {
        for start in ["\x03", "\x16", "\x03\x01\x01\0\x01\x0f\0\x0c§\x13select §"] {
            turns.push(mysql(0, (plant(start) + &text).as_bytes()));
        }
    }
    let packets = ["\x02§", "\x11§\0§", "\x17\x01\0\0\0\0\x01\0\0\0§", "\x18\x01\0\0\0\0\0§"];
    turns.extend(packets.map(|text| mysql(0, plant(text).as_bytes())));
    turns.extend(["p§\0", "d§|c", "f§\0"].map(|text| postgres(&plant(text))));
    turns.extend(
        ["auth §", "set § §", "config §", "acl setuser § §", "multi|get §|exec"]
            .map(|text| redis(&plant(text))),
    );
    turns.extend([
        startup(&plant("user\0§\0\0")),
        mysql_login(2, secret.as_bytes()),
        mysql(3, secret.as_bytes()),
    ]);
    turns.extend([memcached(0, secret), memcached(0x21, secret), CLIENT_HELLO.to_vec()]);
    let uri = plant("/a;§?§=/§");
    turns.push(fastcgi(&[
        ("QUERY_STRING", secret),
        ("REQUEST_METHOD", "GET"),
        ("REQUEST_URI", &uri),
        ("A", secret),
    ]));
    turns
}

#[test]
fn an_idle_conversation_is_small() {
    assert!(size_of::<Conversation>() <= 16);
}

proptest! {
    #![proptest_config(Config { cases: 2, ..seeded() })]

    /// The secret looks like an ordinary word, so only its place can keep it out of a label.
    #[test]
    fn no_label_has_any_part_of_a_secret(secret in prop::collection::vec(prop::sample::select(&b"jkqvwz"[..]), 12)) {
        let first_turns =
            [vec![], b"GET / HTTP/1.1\r\n\r\n".to_vec(), postgres("S"), mysql(0, b"\x0e"), redis("ping"), b"mn\r\n".to_vec()];
        for (turn, first) in turns_with(str::from_utf8(&secret).unwrap()).iter().flat_map(|turn| {
            first_turns.iter().map(move |first| (turn, first))
        }) {
            let cuts = (0..=turn.len()).map(|length| (length, turn.len()));
            for (length, step) in cuts.chain((1..=8).map(|step| (turn.len(), step))) {
                let mut conversation = Conversation::default();
                conversation.read(first, first.len());
                let label = describe(read_in_steps(&mut conversation, &turn[..length], turn.len(), step));
                let leaks = label.as_bytes().windows(4).any(|part| secret.windows(4).any(|other| part == other));
                assert!(!leaks, "{label} from {}", turn[..length].escape_ascii());
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn random_bytes_give_no_label(bytes in prop::collection::vec(any::<u8>(), 0..1024)) {
        fuzz(&bytes);
        for start in 0..bytes.len() {
            let message = checked_read(&mut Conversation::default(), &bytes[start..], bytes.len() - start);
            assert!(!matches!(message, Message::Request { .. }), "{}", bytes[start..].escape_ascii());
        }
    }

    #[test]
    fn damaged_turns_break_no_rule(
        pieces in prop::collection::vec(any::<(Index, u8, [(Index, u8); 2])>(), 1..16),
    ) {
        let turns = turns_with("twelve bytes");
        for (choice, mode, changes) in pieces {
            let whole = choice.get(&turns);
            let mut damaged = whole.clone();
            changes.iter().for_each(|(place, byte)| *place.get_mut(&mut damaged) = *byte);
            let piece = |mode, turn: &[u8]| [&[mode], &(turn.len() as u16).to_be_bytes()[..], turn].concat();
            fuzz(&[piece(mode, &damaged), piece(0, whole), piece(mode, &damaged)].concat());
        }
    }
}
