"""A shop on Flask, for the benchmarks. index.php is the same shop on Symfony."""

import hashlib

from flask import Flask, abort, render_template, request, url_for

SHELVES = ["books", "games", "garden", "kitchen", "music", "tools"]

app = Flask(__name__)


def products_on(shelf):
    products = [
        {"id": id, "name": f"<{shelf} {id}>", "cents": id * 7919 % 5000, "tags": SHELVES[: id % 4]}
        for id in range(20)
    ]
    return sorted(products, key=lambda product: product["cents"])


@app.template_global()
def product_url(id):
    return url_for("product", id=id)


@app.get("/products/<int:id>")
def product(id):
    return {"id": id}


@app.get("/shelves/<shelf>")
def shelf(shelf):
    if shelf not in SHELVES:
        abort(404)
    products = products_on(shelf)[: request.args.get("limit", 20, int)]
    return render_template("shelf.html", shelf=shelf, shelves=SHELVES, products=products)


@app.after_request
def tag(response):
    response.set_etag(hashlib.md5(response.get_data()).hexdigest())
    return response
