"""The API's routes, and whatever else a JSON Schema describes."""

import json
import re

_BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "pattern", "format", "uniqueItems"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
)


def routes(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            offers, requires = [operation["operationId"]], []
            for at, schema, is_required in _inputs(operation):
                taken, needs = accepted(document, schema, at)
                offers += taken
                requires += needs + [at] * is_required
            for status, answer in operation["responses"].items():
                if str(status) < "3":
                    offers += [str(status), *(f"{status} as {media}" for media in answer.get("content", {}))]
                    for content in answer.get("content", {}).values():
                        offers += promised(document, content.get("schema", {}), str(status))
            yield f"{method.upper()} {re.sub(r'{[a-z_]+}', '{}', path)}", offers, requires
    yield "A problem", promised(document, document["components"]["schemas"]["ProblemDocument"], "problem"), []


def _inputs(operation):
    for each in operation.get("parameters", []):
        if each["in"] != "path":
            yield f"{each['in']} {each['name']}", each["schema"], each.get("required", False)
    body = operation.get("requestBody", {})
    for content in body.get("content", {}).values():
        yield "body", content["schema"], body.get("required", False)


def accepted(document, schema, root):
    """What an input may be, and what it must have or keep within."""
    offers, requires = [], []
    for at, whole, choices, is_required in _places(document, schema, root):
        offers.append(at)
        requires += [at] * is_required
        if isinstance(whole.get("default"), int | float | str):
            offers.append(f"{at} is {whole['default']!r} by default")
        for choice in choices:
            offers += [f"{at}: {each}" for each in _values(choice)]
            bounds = {key: choice[key] for key in _BOUNDS if key in choice}
            bounds |= {"additionalProperties": False} if choice.get("additionalProperties") is False else {}
            requires += [f"{at}: {choice.get('type')} with {key} {json.dumps(value)}" for key, value in bounds.items()]
    return offers, requires


def promised(document, schema, root):
    """What a reader of an answer may count on."""
    for at, _, choices, is_required in _places(document, schema, root):
        values = {each for choice in choices for each in _values(choice)}
        open_ended = values & {"null", "anything"}
        yield from [at, *[f"{at} always"] * is_required, *[f"{at} never null"] * (not open_ended)]
        yield from (f"{at}: {each}" for each in values - open_ended)


def _values(choice):
    return choice.get("enum") or [choice.get("const", choice.get("type", "anything"))]


def _places(document, schema, at, is_required=False, above=()):
    """Each place in a value, with the schemas that it may fit."""
    choices = list(_choices(document, schema))
    yield at, schema, choices, is_required
    # One variant's field must not stand in for another's.
    is_varied = sum("properties" in choice for choice in choices) > 1
    for choice in (each for each in choices if each not in above):
        own, seen = f"{at}({_variant(choice)})" if is_varied and "properties" in choice else at, (*above, choice)
        if own != at:
            yield own, {}, [choice], False
        for name, inner in choice.get("properties", {}).items():
            yield from _places(document, inner, f"{own}.{name}", name in choice.get("required", ()), seen)
        for key, mark in (("items", "[]"), ("additionalProperties", "[*]"), ("propertyNames", "[key]")):
            if isinstance(choice.get(key), dict):
                yield from _places(document, choice[key], own + mark, above=seen)


def _choices(document, schema):
    if ref := schema.get("$ref"):
        yield from _choices(document, document["components"]["schemas"][ref.rpartition("/")[2]])
    elif inner := [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())]:
        beside = {key: schema[key] for key in _BOUNDS if key in schema}
        yield from (beside | choice for each in inner for choice in _choices(document, each))
    else:
        yield schema


def _variant(choice):
    return next((each["const"] for each in choice["properties"].values() if "const" in each), choice.get("title"))
