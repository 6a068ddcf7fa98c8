//! Draws the view, and draws it again whenever a period or a key comes.

use std::io::{self, Write};
use std::sync::mpsc::Receiver;

use console::truncate_str;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Text};

use super::period::Options;
use super::sink::Message;
use super::table::heading;
use super::terminal::Terminal;
use super::view::{Action, View};
use crate::recording::read::Coverage;
use crate::text::Printable;
use crate::views::text::delay_tree as text;

const KEYS: &str = "q quit  g group  s sort  / filter  p pause  ↑↓ choose  Enter worst delay";
/// The height of the pane below the table, which has a horizontal rule, the chosen row's name and that row's reasons.
const DETAIL_LINES: u16 = 6;

pub fn run(
    mut terminal: Terminal,
    options: &Options,
    messages: Receiver<Message>,
) -> io::Result<()> {
    let (mut view, mut periods_left) = (View::new(options), options.count.unwrap_or(u64::MAX));
    while periods_left > 0 {
        terminal.draw(|frame| draw(frame, &view, options.coverage()))?;
        let action = match messages.recv().unwrap_or(Message::Quit) {
            Message::Period(period) => {
                view.take(*period);
                periods_left -= 1;
                Action::Stay
            }
            Message::Key(key) => view.press(key),
            Message::Resize => Action::Stay,
            Message::Suspend => Action::Suspend,
            Message::Quit => Action::Quit,
        };
        match action {
            Action::Stay => {}
            Action::Suspend => terminal.suspend()?,
            Action::Quit => return Ok(()),
        }
    }
    // Closing the screen erases it, so the last of `--count` periods is printed below the prompt.
    let size = terminal.size()?;
    drop(terminal);
    let lines =
        &view.table.lines[..view.table.lines.len().min(usize::from(size.height.saturating_sub(4)))];
    let heading = view.period.as_ref().map(heading).unwrap_or_default();
    writeln!(io::stdout(), "{heading}\n{}", view.table.text(lines, size.width.into()).join("\n"))
}

fn draw(frame: &mut Frame, view: &View, coverage: Coverage) {
    let one = Constraint::Length(1);
    let [title, body, keys] = Layout::vertical([one, Constraint::Fill(1), one]).areas(frame.area());
    let time = view.period.as_ref().map_or("measuring…".to_owned(), heading);
    let (grouping, order) = (view.grouping_word(), view.order.title().to_lowercase());
    let name = if view.is_paused { "    PAUSED   ".reversed() } else { "perfweave top".bold() };
    let title_parts = vec![name, format!("  {time}, by {grouping}, sorted by {order}").into()];
    frame.render_widget(Line::from(title_parts), title);

    let filter = Printable(view.filter.as_bytes());
    let hint = match &view.opened {
        Some(_) => "Esc back  q quit".dim(),
        None if view.is_typing => {
            format!("Filter: {filter}█  Enter keeps it, Esc clears it").into()
        }
        None if !view.filter.is_empty() => {
            format!("Filter: {filter}  (/ changes it, Esc clears it)  q quit").into()
        }
        None => KEYS.dim(),
    };
    frame.render_widget(hint, keys);
    let Some(delay) = &view.opened else { return draw_table(frame, body, view) };
    let style = text::Style { depth: None, columns: Some(body.width.into()) };
    let wrapped = text::lines(delay, coverage, style).into_iter().map(Line::raw);
    frame.render_widget(Text::from_iter([Line::default()].into_iter().chain(wrapped)), body);
}

fn draw_table(frame: &mut Frame, area: Rect, view: &View) {
    let detail_lines = if area.height >= 2 * DETAIL_LINES { DETAIL_LINES } else { 0 };
    let [rows, detail] =
        Layout::vertical([Constraint::Fill(1), Constraint::Length(detail_lines)]).areas(area);
    let (all, cursor, width) = (&view.table.lines, view.cursor(), usize::from(area.width));
    let room = usize::from(rows.height).saturating_sub(1).max(1);
    let first = (cursor + 1).saturating_sub(room);
    let lines = view.table.text(&all[first..all.len().min(first + room)], width);
    let styled = lines.into_iter().enumerate().map(|(place, line)| match place {
        0 => Line::raw(line).bold(),
        _ if first + place - 1 == cursor => Line::raw(line).reversed(),
        _ => Line::raw(line),
    });
    frame.render_widget(Text::from_iter(styled), rows);

    let mut lines = vec![Line::raw("─".repeat(width)).dim()];
    let fitted = |line: &str| Line::raw(truncate_str(line, width, "…").into_owned());
    match all.get(cursor) {
        Some(chosen) => {
            lines.push(fitted(&chosen.name).bold());
            lines.extend(chosen.reasons.iter().map(|reason| fitted(&format!("  {reason}"))));
        }
        None if view.period.is_some() => lines.push(Line::raw("No row matches.")),
        None => {}
    }
    frame.render_widget(Text::from(lines), detail);
}
