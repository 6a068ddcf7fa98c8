<?php
// Functions that take time. Each first adds its stack to the file `truth`, as debug_backtrace() has it.

/** Writes the caller's callers, outermost first and each as `name file:line`, and then the caller's name. */
function note_callers(): void
{
    $trace = array_slice(debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS), 1);
    $frames = [$trace[0]['function']];
    // Each entry has the place of a call, and the next entry has the function that made the call.
    foreach ($trace as $depth => $call) {
        $caller = $trace[$depth + 1] ?? ['function' => 'require'];
        $class = isset($caller['class']) ? strtok($caller['class'], "\0") . '::' : '';
        $name = match (true) {
            in_array($caller['function'], ['require', 'eval']) => '{main}',
            str_contains($caller['function'], '{closure') => '{closure}',
            default => $class . $caller['function'],
        };
        $file = preg_replace('/.*(\/| : )/', '', $call['file'] ?? '');
        array_unshift($frames, $file ? "$name $file:{$call['line']}" : $name);
    }
    file_put_contents(__DIR__ . '/truth', implode(';', $frames) . "\n", FILE_APPEND);
}

function cpu_ms(): float
{
    $usage = getrusage();
    $seconds = $usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec'];
    return $seconds * 1e3 + ($usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec']) / 1e3;
}

function spin(): int
{
    note_callers();
    for ($sum = 0, $end = cpu_ms() + 12; cpu_ms() < $end;) {
        for ($turn = 0; $turn < 100000; $turn++) {
            $sum ^= $turn;
        }
    }
    return $sum;
}

function block(): void
{
    note_callers();
    usleep(20000);
}

/** Blocks until another process has opened and closed the pipe `go`. */
function hang(): void
{
    note_callers();
    file_get_contents(__DIR__ . '/go');
}
