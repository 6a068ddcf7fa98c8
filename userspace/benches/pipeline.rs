fn main() -> std::io::Result<()> {
    perfweave::synthetic::compare_widths()
}
