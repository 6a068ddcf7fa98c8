fn main() -> std::process::ExitCode {
    perfweave::main()
}
