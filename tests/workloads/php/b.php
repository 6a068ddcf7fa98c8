<?php

require __DIR__ . '/job.php';

class JobB
{
    use Job;
}

function step_b(): void
{
    spin();
    block();
}

(new JobB())->run('step_b');
