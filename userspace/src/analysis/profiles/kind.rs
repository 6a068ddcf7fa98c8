//! The kinds of profile.

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ProfileKind {
    /// Samples of what ran
    Cpu,
    /// Time blocked, from `record --off-cpu`
    OffCpu,
    /// Time that the chosen threads waited, under the stacks that held their CPU
    Wait,
    /// All of their time, running, waiting and blocked, with its cause as the leaf
    Wall,
    /// The same without the time that they slept or were idle, and with only the kind of a resource
    Active,
}
