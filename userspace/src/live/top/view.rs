//! The state of what the screen shows, and how keys change it.

use std::sync::Arc;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::period::{Options, Period};
use super::table::{Column, Table};
use crate::analysis::explain::ExplainedDelay;
use crate::analysis::groups::Grouping;

/// The groupings in the order in which `g` steps through them, each with its word for `--by`.
const GROUPINGS: [(Grouping, &str); 5] = [
    (Grouping::Thread, "thread"),
    (Grouping::Comm, "comm"),
    (Grouping::Process, "process"),
    (Grouping::Cgroup, "cgroup"),
    (Grouping::Cpu, "cpu"),
];
/// The most rows that the screen lists. The user can reach further rows with the filter.
const ROWS_LIMIT: usize = 500;
const PAGE_ROWS: usize = 10;

pub enum Action {
    Stay,
    Suspend,
    Quit,
}

pub struct View {
    /// The period that is shown. This is `None` until the first period has passed.
    pub period: Option<Period>,
    pub table: Table,
    pub order: Column,
    pub filter: String,
    pub is_typing: bool,
    pub is_paused: bool,
    /// The id of the chosen row. The row stays chosen when it moves, and through periods that lack it.
    chosen: Option<u64>,
    /// The worst delay of a row, if the user has opened one. Later periods do not change it.
    pub opened: Option<Arc<ExplainedDelay>>,
}

impl View {
    pub fn new(options: &Options) -> Self {
        let columns = Column::all(options.counts_stalls);
        let table = Table { grouping: options.grouping, columns, lines: Vec::new() };
        let (period, filter, is_typing, is_paused, chosen, opened) = Default::default();
        Self { period, table, order: columns[0], filter, is_typing, is_paused, chosen, opened }
    }

    pub fn take(&mut self, period: Period) {
        if !self.is_paused || self.period.is_none() {
            self.period = Some(period);
            self.renew_table();
        }
    }

    fn renew_table(&mut self) {
        if let Some(period) = &self.period {
            let Table { grouping, columns, .. } = self.table;
            self.table =
                Table::new(period, grouping, (columns, self.order), &self.filter, ROWS_LIMIT);
            self.table.lines.truncate(ROWS_LIMIT);
        }
    }

    fn grouping_place(&self) -> usize {
        GROUPINGS.iter().position(|&(grouping, _)| grouping == self.table.grouping).unwrap_or(0)
    }

    pub fn grouping_word(&self) -> &'static str {
        GROUPINGS[self.grouping_place()].1
    }

    /// Returns the index of the chosen row, or zero if no row was chosen or the table lacks that row.
    pub fn cursor(&self) -> usize {
        self.table.lines.iter().position(|line| Some(line.id) == self.chosen).unwrap_or(0)
    }

    fn move_to(&mut self, place: usize) {
        let lines = &self.table.lines;
        self.chosen = lines.get(place).or(lines.last()).filter(|_| place > 0).map(|line| line.id);
    }

    pub fn press(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) -> Action {
        match code {
            // In raw mode the terminal sends Ctrl-C, Ctrl-Z and Ctrl-\ as keys and not as signals. Ctrl-\ comes as
            // Ctrl-4.
            KeyCode::Char(key) if modifiers.contains(KeyModifiers::CONTROL) => match key {
                'c' | '4' => return Action::Quit,
                'z' => return Action::Suspend,
                'h' if self.is_typing => _ = self.filter.pop(),
                _ => {}
            },
            KeyCode::Char(key) if self.is_typing => self.filter.push(key),
            KeyCode::Backspace if self.is_typing => _ = self.filter.pop(),
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Char('q') => return Action::Quit,
            KeyCode::Esc | KeyCode::Enter | KeyCode::Backspace | KeyCode::Left
                if self.opened.is_some() =>
            {
                self.opened = None
            }
            _ if self.opened.is_some() => {}
            KeyCode::Esc => (self.filter, self.is_typing) = (String::new(), false),
            KeyCode::Enter => {
                self.opened =
                    self.table.lines.get(self.cursor()).and_then(|line| line.worst.clone())
            }
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Char('p' | ' ') => self.is_paused = !self.is_paused,
            KeyCode::Char('g') => {
                self.table.grouping = GROUPINGS[(self.grouping_place() + 1) % GROUPINGS.len()].0;
                self.chosen = None;
            }
            KeyCode::Char('s') => {
                let mut later =
                    self.table.columns.iter().skip_while(|&&column| column != self.order);
                self.order = *later.nth(1).unwrap_or(&self.table.columns[0]);
            }
            KeyCode::Down | KeyCode::Char('j') => self.move_to(self.cursor() + 1),
            KeyCode::Up | KeyCode::Char('k') => self.move_to(self.cursor().saturating_sub(1)),
            KeyCode::PageDown => self.move_to(self.cursor() + PAGE_ROWS),
            KeyCode::PageUp => self.move_to(self.cursor().saturating_sub(PAGE_ROWS)),
            KeyCode::Home => self.move_to(0),
            KeyCode::End => self.move_to(usize::MAX),
            _ => {}
        }
        self.renew_table();
        Action::Stay
    }
}
