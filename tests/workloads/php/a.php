<?php

require __DIR__ . '/job.php';

class JobA
{
    use Job;
}

function step_a(): void
{
    spin();
    block();
}

(new JobA())->run('step_a');
