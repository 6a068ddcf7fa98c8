fn main() -> std::io::Result<()> {
    perfweave::pipeline_bench::compare_widths()
}
