<?php
// What a.php and b.php share. Without opcache, a worker puts the functions of both at the same addresses.

require __DIR__ . '/judge.php';

trait Job
{
    public function run(callable $step): void
    {
        $step();
    }
}
