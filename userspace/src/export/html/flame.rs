//! A profile as a tree, without the branches too thin to see.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::export::profile::Profile;
use crate::export::request::ProfileKind;
use crate::format::side_band::Comm;
use crate::symbols::{FrameId, Symbols};
use crate::text::shortened;

const NODES_LIMIT: usize = 3000;
const DEPTH_LIMIT: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Thread(Comm),
    Frame(FrameId),
}

#[derive(Default)]
struct Node {
    width: u64,
    /// As places among all the nodes.
    children: BTreeMap<Step, usize>,
}

#[derive(Serialize)]
pub struct FlameData {
    title: &'static str,
    unit: &'static str,
    root: NodeData,
}

/// Its name, its width, its kind and its children.
#[derive(Serialize)]
struct NodeData(String, u64, &'static str, Vec<NodeData>);

/// `None` for an empty profile.
pub fn tree(profile: &Profile, symbols: &Symbols) -> Option<FlameData> {
    let mut nodes = vec![Node::default()];
    // What an idle CPU does would crowd out the rest.
    let is_idle = |comm: Option<Comm>| comm.is_some_and(|comm| comm.bytes() == b"swapper");
    for (stack, weight) in profile.stacks.iter().filter(|(stack, _)| !is_idle(stack.comm)) {
        let frames = stack.frames.iter().rev().take(DEPTH_LIMIT).copied().map(Step::Frame);
        let (width, mut at) = (profile.width(*weight), 0);
        nodes[0].width = nodes[0].width.saturating_add(width);
        for step in stack.comm.map(Step::Thread).into_iter().chain(frames) {
            let next = nodes.len();
            at = *nodes[at].children.entry(step).or_insert(next);
            nodes.resize_with(next.max(at + 1), Node::default);
            nodes[at].width = nodes[at].width.saturating_add(width);
        }
    }
    let mut widths: Vec<_> = nodes.iter().map(|node| node.width).collect();
    widths.sort_unstable_by_key(|&width| std::cmp::Reverse(width));
    let too_thin = widths.get(NODES_LIMIT).copied().unwrap_or(0);
    let root =
        NodeData("all".into(), nodes[0].width, "thread", children(&nodes, 0, too_thin, symbols));
    let unit = if profile.kind == ProfileKind::Cpu { "samples" } else { "ns" };
    (nodes[0].width > 0).then(|| FlameData { title: profile.title(), unit, root })
}

fn children(nodes: &[Node], parent: usize, too_thin: u64, symbols: &Symbols) -> Vec<NodeData> {
    let mut shown: Vec<_> =
        nodes[parent].children.iter().filter(|&(_, &at)| nodes[at].width > too_thin).collect();
    shown.sort_by_key(|&(_, &at)| std::cmp::Reverse(nodes[at].width));
    let describe = |(step, &at): (&Step, &usize)| {
        let (name, kind) = match step {
            Step::Thread(comm) => (comm.bytes(), "thread"),
            &Step::Frame(id) => match symbols.frame(id) {
                frame if frame.is_kernel() => (frame.name.as_bytes(), "kernel"),
                frame if frame.file.is_empty() => (frame.name.as_bytes(), "label"),
                frame => (frame.name.as_bytes(), "user"),
            },
        };
        NodeData(shortened(name), nodes[at].width, kind, children(nodes, at, too_thin, symbols))
    };
    shown.into_iter().map(describe).collect()
}
