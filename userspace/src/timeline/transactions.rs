//! Keeps the latest statements of a database's thread, to show why it held a lock while it did nothing.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::resource::Transaction;
use crate::events::SocketId;
use crate::programs::known::{begins_transaction, ends_transaction};

/// A longer transaction keeps only its latest statements.
const STATEMENTS_LIMIT: usize = 32;

#[derive(Clone)]
struct Statement {
    label: Arc<[u8]>,
    /// The time in which the thread waited for its client to send the statement.
    awaited: Range<u64>,
}

/// The statements since a thread last finished a transaction.
#[derive(Clone, Default)]
pub struct Session {
    socket: SocketId,
    statements: VecDeque<Statement>,
    /// Whether the first of the statements came straight after the end of a transaction.
    follows_end: bool,
}

impl Session {
    pub fn add(&mut self, socket: SocketId, label: Arc<[u8]>, awaited: Range<u64>) {
        let has_ended = self.statements.back().is_some_and(|last| ends_transaction(&last.label));
        if has_ended || std::mem::replace(&mut self.socket, socket) != socket {
            self.statements.clear();
            self.follows_end = has_ended;
        } else if self.statements.len() == STATEMENTS_LIMIT {
            self.statements.pop_front();
            self.follows_end = false;
        }
        self.statements.push_back(Statement { label, awaited });
    }

    pub fn label_last(&mut self, label: &Arc<[u8]>) {
        self.statements.back_mut().into_iter().for_each(|last| last.label = label.clone());
    }

    /// Returns whether the labels show the start or the end of a transaction.
    pub fn shows_transaction(&self) -> bool {
        self.statements
            .iter()
            .any(|of| begins_transaction(&of.label) || ends_transaction(&of.label))
    }

    /// Returns the transaction in which the thread waited for its client for at least half of `wait`, which ends now.
    /// `last_idle` is the thread's wait since its last statement, and `is_serving` says whether that statement is still
    /// running. If it is, it is what ends the wait, and is left out.
    pub fn idle_in(
        &self,
        wait: &Range<u64>,
        last_idle: &Range<u64>,
        is_serving: bool,
    ) -> Option<Transaction> {
        let idle = self.statements.iter().map(|of| &of.awaited).chain([last_idle]);
        let idle_ns = idle
            .map(|idle| idle.end.min(wait.end).saturating_sub(idle.start.max(wait.start)))
            .sum();
        let done = self.statements.range(..self.statements.len().saturating_sub(is_serving.into()));
        let labels = Vec::from_iter(done.map(|of| &of.label));
        let begin = labels.iter().rposition(|label| begins_transaction(label));
        let is_outside = labels.last().map_or(self.follows_end, |last| ends_transaction(last));
        (idle_ns >= (wait.end - wait.start) / 2 && !is_outside).then(|| Transaction {
            idle_ns,
            statements: labels[begin.unwrap_or(0)..]
                .iter()
                .copied()
                .filter(|label| !label.is_empty())
                .cloned()
                .collect(),
            is_whole: begin.is_some() || self.follows_end,
        })
    }
}
