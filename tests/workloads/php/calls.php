<?php
// Calls the functions of judge.php in each way that PHP has.

namespace Shop;

require __DIR__ . '/judge.php';

trait Priced
{
    public function price(): void
    {
        spin();
    }
}

class Product
{
    use Priced;

    public static function load(): static
    {
        block();
        return new static();
    }

    public function __get(string $name): int
    {
        return spin();
    }

    public function __call(string $name, array $arguments): void
    {
        require __DIR__ . '/included.php';
    }

    public function __destruct()
    {
        spin();
    }
}

class Book extends Product {}

function descend(int $depth): void
{
    $depth ? descend($depth - 1) : spin();
}

function pages(): \Generator
{
    yield spin();
    block();
}

function chapters(): \Generator
{
    yield from pages();
}

function fibers(): void
{
    $fiber = new \Fiber(function () {
        spin();
        \Fiber::suspend();
        block();
    });
    $fiber->start();
    $fiber->resume();
}

hang();
$book = Book::load();
$book->price();
$book->weight;
$book->restock();
$book = null;
descend(100);
array_map(fn() => spin(), [1]);
\Closure::fromCallable('Shop\descend')(0);
(new class {
    public function run(): void
    {
        spin();
    }
})->run();
eval('spin();');
iterator_to_array(pages());
foreach (chapters() as $page);
if (PHP_VERSION_ID >= 80100) {
    fibers();
}
array_map(fn() => hang(), [1]);
