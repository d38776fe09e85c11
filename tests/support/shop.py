"""A shop's prices in memory, and a job that corrects them all in one batch."""

from narrows import Applied, Preview, batch, coverage, current_call, job, tool


class Shop:
    def __init__(self, size):
        self.prices = {f"sku-{number:05}": 100 for number in range(size)}
        self.writes = []
        self.keys = set()
        self.before, self.after = {}, {}
        """By SKU, an exception that its next write raises before or after its effect."""

    def set_price(self, sku, price, key):
        if sku in self.before:
            raise self.before.pop(sku)
        self.writes.append(sku)
        self.keys.add(key)
        self.prices[sku] = price
        if sku in self.after:
            raise self.after.pop(sku)
        return price


def price_tool(shop, *, lookup=False, on_change="ask", **options):
    """Its groups are "even" and "odd"."""

    @tool.write(
        target="product/{sku}",
        summary="Set the price of {sku} to {price}",
        group=lambda sku: "odd" if int(sku[-1]) % 2 else "even",
        **options,
    )
    def set_price(sku: str, price: int) -> int:
        """Change a product's price."""
        return shop.set_price(sku, price, current_call().key)

    set_price.watch(on_change=on_change)(lambda sku: {"price": shop.prices[sku]})
    set_price.preview(lambda sku, price: Preview(before={"price": shop.prices[sku]}, after={"price": price}))
    set_price.read_back(lambda sku, price: shop.prices[sku] == price)
    if lookup:
        set_price.lookup(settles=0)(lambda price: price if current_call().key in shop.keys else None)
    return set_price


def catalog_job(shop, *, name="reprice", **options):
    """Returns, for each SKU in order, "applied" or the name of its error."""
    set_price = price_tool(shop, **options)

    @job(tools=[set_price], name=name)
    def reprice():
        coverage(in_scope=len(shop.prices) + 2, investigated=len(shop.prices) + 1, left={"gift": "No supplier."})
        fixes = [set_price.because("", evidence={"Supplier's price": 120}).prepare(sku, 120) for sku in shop.prices]
        outcomes = batch(fixes, because="The supplier has raised its prices.")
        return ["applied" if isinstance(outcome, Applied) else type(outcome).__name__ for outcome in outcomes]

    return reprice
