//! A profile's stacks merged into a tree, as a flame graph draws it.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::profile::{Profile, Stack};
use crate::events::perf_data::side_band::Comm;
use crate::programs::symbols::{FrameId, Line, Symbols};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    Thread(Comm),
    Frame(FrameId),
}

#[derive(Default)]
pub struct Node {
    /// The thread name or frame that this node adds to its parent's path. It is `None` for the root.
    pub step: Option<Step>,
    pub width: u64,
    /// The indices of the node's children in the list of all nodes.
    pub children: Vec<usize>,
    /// For the source line that has the largest part of the node's width, that part and the line.
    hottest_line: Option<(u64, Reverse<Line>)>,
}

impl Node {
    /// Returns the text for the node's box. A function's name is followed by its hottest line.
    pub fn label(&self, symbols: &Symbols) -> Vec<u8> {
        let line = self.hottest_line.map(|(_, Reverse(line))| symbols.line(line));
        match self.step {
            Some(Step::Thread(comm)) => comm.bytes().to_vec(),
            Some(Step::Frame(id)) => symbols.frame(id).with_line(line).into_bytes(),
            None => b"all".to_vec(),
        }
    }
}

/// Builds the tree from the stacks that `is_wanted` accepts, and returns its nodes. The root is the first node.
pub fn nodes(profile: &Profile, is_wanted: impl Fn(&Stack) -> bool) -> Vec<Node> {
    let mut nodes = vec![Node::default()];
    let (mut places, mut line_widths) = (FxHashMap::default(), FxHashMap::<_, u64>::default());
    for (stack, weight) in profile.stacks.iter().filter(|(stack, _)| is_wanted(stack)) {
        let frames = stack.frames.iter().rev().map(|at| (Step::Frame(at.frame), at.line));
        let (width, mut at) = (profile.width(*weight), 0);
        nodes[0].width = nodes[0].width.saturating_add(width);
        for (step, line) in
            stack.comm.map(|comm| (Step::Thread(comm), None)).into_iter().chain(frames)
        {
            at = *places.entry((at, step)).or_insert_with(|| {
                let place = nodes.len();
                nodes[at].children.push(place);
                nodes.push(Node { step: Some(step), ..Node::default() });
                place
            });
            let node = &mut nodes[at];
            node.width = node.width.saturating_add(width);
            if let Some(line) = line {
                let line_width = line_widths.entry((at, line)).or_default();
                *line_width = line_width.saturating_add(width);
                node.hottest_line = node.hottest_line.max(Some((*line_width, Reverse(line))));
            }
        }
    }
    nodes
}
