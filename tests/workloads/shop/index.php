<?php
// A shop on Symfony's kernel and Twig, for the benchmarks. shop.py is the same shop on Flask.

namespace Shop;

use Symfony\Component\EventDispatcher\EventDispatcher;
use Symfony\Component\HttpFoundation\{JsonResponse, Request, RequestStack, Response};
use Symfony\Component\HttpKernel\{Controller\ControllerResolver, EventListener\RouterListener};
use Symfony\Component\HttpKernel\{Exception\NotFoundHttpException, HttpKernel};
use Symfony\Component\Routing\{Generator\UrlGenerator, Matcher\UrlMatcher};
use Symfony\Component\Routing\{RequestContext, Route, RouteCollection};
use Twig\{Environment, Loader\FilesystemLoader, TwigFunction};

require 'Symfony/Component/HttpKernel/autoload.php';
require 'Symfony/Component/Routing/autoload.php';
require 'Twig/autoload.php';

const SHELVES = ['books', 'games', 'garden', 'kitchen', 'music', 'tools'];

final class Catalogue
{
    public function __construct(private Environment $templates) {}

    public function product(int $id): Response
    {
        return new JsonResponse(['id' => $id]);
    }

    public function shelf(Request $request, string $shelf): Response
    {
        if (!in_array($shelf, SHELVES)) {
            throw new NotFoundHttpException();
        }
        $products = array_slice($this->productsOn($shelf), 0, $request->query->getInt('limit', 20));
        $values = ['shelf' => $shelf, 'shelves' => SHELVES, 'products' => $products];
        return new Response($this->templates->render('shelf.html', $values));
    }

    private function productsOn(string $shelf): array
    {
        $products = array_map(fn($id) => [
            'id' => $id, 'name' => "<$shelf $id>", 'cents' => $id * 7919 % 5000, 'tags' => array_slice(SHELVES, 0, $id % 4),
        ], range(0, 19));
        usort($products, fn($a, $b) => $a['cents'] <=> $b['cents']);
        return $products;
    }
}

function kernel(): HttpKernel
{
    [$routes, $context, $requests] = [new RouteCollection(), new RequestContext(), new RequestStack()];
    $templates = new Environment(new FilesystemLoader(__DIR__ . '/templates'), ['cache' => $_SERVER['CACHE']]);
    $urls = new UrlGenerator($routes, $context);
    $templates->addFunction(new TwigFunction('product_url', fn($id) => $urls->generate('product', ['id' => $id])));

    $catalogue = new Catalogue($templates);
    $routes->add('product', new Route('/products/{id<\d+>}', ['_controller' => $catalogue->product(...)]));
    $routes->add('shelf', new Route('/shelves/{shelf}', ['_controller' => $catalogue->shelf(...)]));

    $events = new EventDispatcher();
    $events->addSubscriber(new RouterListener(new UrlMatcher($routes, $context), $requests));
    return new HttpKernel($events, new ControllerResolver(), $requests);
}

/** The layers that a request goes through on its way to the kernel, outermost first. */
final class Layers
{
    public static function errors(Request $request, callable $next): Response
    {
        try {
            return $next($request);
        } catch (NotFoundHttpException) {
            return new Response('', Response::HTTP_NOT_FOUND);
        }
    }

    public static function timing(Request $request, callable $next): Response
    {
        [$start, $response] = [hrtime(true), $next($request)];
        $response->headers->set('Server-Timing', sprintf('app;dur=%.1f', (hrtime(true) - $start) / 1e6));
        return $response;
    }

    public static function safety(Request $request, callable $next): Response
    {
        return $request->isMethodSafe() ? $next($request) : new Response('', Response::HTTP_METHOD_NOT_ALLOWED);
    }

    public static function language(Request $request, callable $next): Response
    {
        $request->attributes->set('language', $request->getPreferredLanguage(['en', 'de']));
        return $next($request)->setVary('Accept-Language');
    }

    public static function caching(Request $request, callable $next): Response
    {
        $response = $next($request);
        return $response->setEtag(md5($response->getContent()));
    }
}

$handle = array_reduce(
    array_reverse(get_class_methods(Layers::class)),
    fn($next, $layer) => fn(Request $request) => Layers::$layer($request, $next),
    fn(Request $request) => kernel()->handle($request, catch: false),
);
$handle(Request::createFromGlobals())->send();
