//! Prepares a profile as a tree for the page's flame graph, without the branches that are too thin to see.

use serde::Serialize;

use crate::analysis::profiles::call_tree::{Node, Step};
use crate::analysis::profiles::profile::Profile;
use crate::analysis::profiles::{ProfileKind, call_tree};
use crate::programs::symbols::Symbols;
use crate::text::shortened;

const NODES_LIMIT: usize = 3000;
const DEPTH_LIMIT: usize = 128;

#[derive(Serialize)]
pub struct FlameData {
    id: &'static str,
    title: &'static str,
    unit: &'static str,
    root: NodeData,
}

/// A node of the tree, as its name, its width, its kind and its children.
#[derive(Serialize)]
struct NodeData(String, u64, &'static str, Vec<NodeData>);

/// Returns the data for a profile's flame graph, or `None` if the profile is empty.
pub fn tree(profile: &Profile, symbols: &Symbols) -> Option<FlameData> {
    // The idle task's stacks are left out, because they would crowd out the rest.
    let nodes =
        call_tree::nodes(profile, |stack| stack.comm.is_none_or(|comm| comm.bytes() != b"swapper"));
    let mut widths: Vec<_> = nodes.iter().map(|node| node.width).collect();
    widths.sort_unstable_by_key(|&width| std::cmp::Reverse(width));
    let too_thin = widths.get(NODES_LIMIT).copied().unwrap_or(0);
    let root = describe(&nodes, 0, too_thin, DEPTH_LIMIT, symbols);
    let (id, unit) = match profile.kind {
        ProfileKind::Cpu => ("cpu", "samples"),
        ProfileKind::OffCpu => ("off-cpu", "ns"),
        _ => ("wait", "ns"),
    };
    (nodes[0].width > 0).then(|| FlameData { id, title: profile.title(), unit, root })
}

fn describe(
    nodes: &[Node],
    at: usize,
    too_thin: u64,
    depth_left: usize,
    symbols: &Symbols,
) -> NodeData {
    let node = &nodes[at];
    let kind = match node.step {
        Some(Step::Frame(id)) if symbols.frame(id).is_kernel() => "kernel",
        Some(Step::Frame(id)) if symbols.frame(id).file.is_empty() => "label",
        Some(Step::Frame(_)) => "user",
        Some(Step::Thread(_)) | None => "thread",
    };
    let mut shown = node.children.clone();
    shown.retain(|&child| nodes[child].width > too_thin && depth_left > 0);
    shown.sort_by_key(|&child| (std::cmp::Reverse(nodes[child].width), nodes[child].step));
    let children =
        shown.into_iter().map(|child| describe(nodes, child, too_thin, depth_left - 1, symbols));
    NodeData(shortened(&node.label(symbols)), node.width, kind, children.collect())
}
