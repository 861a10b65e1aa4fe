"""Random queries over tables of (k int, g string, v int). Each step gives those columns again, so steps stack."""

import itertools

CONDITIONS = ["v > 1", "v IS NULL OR v < 3", "g <> 'b'", "k IN (1, 2, 3)", "NOT (k <=> v)", "coalesce(v, 0) % 2 = 0"]
PROJECTIONS = [
    "k, g, v + 1 AS v",
    "v AS k, upper(g) AS g, k AS v",
    "k % 2 AS k, coalesce(g, '?') AS g, v",
    "k, g, explode(array(v, k)) AS v",
    "k, g, explode_outer(IF(v > 1, sequence(1, v % 3), NULL)) AS v",
    "k, 'a' AS g, 1 AS v",
]
ON = [
    "l.k = r.k",
    "l.k <=> r.k",
    "l.k = r.k AND l.g <=> r.g",
    "l.k = r.v AND l.v < r.k",
    "CAST(l.k AS bigint) = r.k + 1L",
    "l.g = r.g AND r.v > 0",
    "l.k < r.k AND l.v = 1",
]
AGGREGATES = [
    "count(*)",
    "count(v)",
    "sum(v)",
    "min(v)",
    "max(v) - min(v)",
    "100 * avg(v)",
    "100 * avg(CAST(v AS decimal(15, 2)))",
    "sum(v / 2)",
    "100 * sum(v) / count(*)",
    "count_if(v > 1)",
    "sum(v) FILTER (WHERE g = 'a')",
    "count(DISTINCT v)",
    "count(DISTINCT v) + 10 * count(DISTINCT g)",
    "sum(DISTINCT v) + count(v) + count(DISTINCT 1)",
    "count(DISTINCT v, g) FILTER (WHERE k > 0)",
    "10 * percentile(v, 0.5)",
    "size(collect_set(v))",
]
GROUPINGS = [
    ("k, g", "k, g"),
    ("k, 'a' AS g", "k"),
    ("count(k) % 3 AS k, g", "g"),
    ("k, g", "ROLLUP (k, g)"),
    ("0 AS k, max(g) AS g", "()"),
]
WINDOWS = [
    "sum(v) OVER (PARTITION BY k)",
    "rank() OVER (PARTITION BY g ORDER BY v)",
    "count(*) OVER (PARTITION BY k, g ORDER BY v DESC)",
    "lag(v) OVER (PARTITION BY k % 2 ORDER BY k, g, v)",
    "dense_rank() OVER (ORDER BY k)",
]
SUBQUERIES = [
    "EXISTS (SELECT 1 FROM {r} WHERE r.k = l.k)",
    "NOT EXISTS (SELECT 1 FROM {r} WHERE r.k = l.k AND r.v <> l.v)",
    "k IN (SELECT v FROM {r})",
    "k NOT IN (SELECT k FROM {r} WHERE v = 1)",
    "v = 1 OR EXISTS (SELECT 1 FROM {r} WHERE r.g = l.g)",
    "v >= (SELECT avg(v) FROM {r})",
    "v <= (SELECT count(*) FROM {r} WHERE r.k = l.k)",
    "v < (SELECT max(v) FROM {r} WHERE r.g = l.g)",
    "EXISTS (SELECT 1 FROM {r} WHERE v = 2)",
    "v = (SELECT DISTINCT v FROM {r} WHERE v = 1)",
]
STEPS = {"where": 2, "select": 2, "join": 6, "half_join": 2, "group": 5, "sets": 3, "window": 2, "subquery": 4}
STEPS |= {"distinct": 1, "newest": 1, "top": 1, "cte": 1, "lateral": 1}


class Queries:
    def __init__(self, chance, tables):
        self.pick, self.chance, self.tables, self.numbers = chance.choice, chance, tables, itertools.count()

    def query(self, depth):
        if not depth:
            return f"SELECT k, g, v FROM {self.pick(self.tables)}"
        step = self.chance.choices(list(STEPS), list(STEPS.values()))[0]
        sides = [f"({self.query(depth - 1)})", f"({self.query(self.chance.randrange(depth))})"]
        self.chance.shuffle(sides) if step in ("join", "half_join", "sets", "subquery") else None
        return getattr(self, step)(f"{sides[0]} l", f"{sides[1]} r")

    def where(self, rows, _):
        return f"SELECT * FROM {rows} WHERE {self.pick(CONDITIONS)}"

    def select(self, rows, _):
        return f"SELECT {self.pick(PROJECTIONS)} FROM {rows}"

    def join(self, left, right):
        kind = self.pick(["INNER", "INNER", "LEFT", "LEFT", "RIGHT", "FULL", "CROSS"])
        on = "WHERE r.v = 1" if kind == "CROSS" else f"ON {self.pick(ON)}"
        items = self.pick(["l.k, r.g, l.v + r.v AS v", "r.k, l.g, r.v", "coalesce(l.k, r.k) AS k, l.g, r.v"])
        return f"SELECT {items} FROM {left} {kind} JOIN {right} {on}"

    def half_join(self, left, right):
        return f"SELECT * FROM {left} {self.pick(['SEMI', 'ANTI'])} JOIN {right} ON {self.pick(ON)}"

    def group(self, rows, _):
        keys, by = self.pick(GROUPINGS)
        having = self.pick(["", "", " HAVING count(*) > 1"])
        by = "" if by == "()" else f" GROUP BY {by}"
        grouped = f"SELECT {keys}, {self.pick(AGGREGATES)} AS v FROM {rows}{by}{having}"
        return f"SELECT CAST(k AS int) AS k, g, CAST(round(v) % 7 AS int) AS v FROM ({grouped})"

    def sets(self, left, right):
        word = self.pick(["UNION ALL", "UNION", "INTERSECT", "EXCEPT", "INTERSECT ALL", "EXCEPT ALL"])
        return f"SELECT * FROM {left} {word} SELECT * FROM {right}"

    def window(self, rows, _):
        return f"SELECT k, g, CAST({self.pick(WINDOWS)} AS int) AS v FROM {rows}"

    def subquery(self, left, right):
        if self.chance.random() < 0.2:
            return f"SELECT k, g, (SELECT min(v) FROM {right} WHERE r.k = l.k) AS v FROM {left}"
        return f"SELECT * FROM {left} WHERE {self.pick(SUBQUERIES).format(r=right)}"

    def distinct(self, rows, _):
        return f"SELECT DISTINCT * FROM {rows}"

    def newest(self, rows, _):
        ranked = f"SELECT *, row_number() OVER (PARTITION BY k ORDER BY v DESC, g) AS n FROM {rows}"
        return f"SELECT k, g, v FROM ({ranked}) WHERE n = 1"

    def top(self, rows, _):
        return f"SELECT * FROM {rows} ORDER BY v DESC, k NULLS LAST, g LIMIT 4{self.pick(['', ' OFFSET 1'])}"

    def cte(self, rows, _):
        name = f"w{next(self.numbers)}"
        return f"WITH {name} AS (SELECT * FROM {rows}) {self.join(f'{name} l', f'{name} r')}"

    def lateral(self, left, right):
        return f"SELECT k, g, n AS v FROM {left}, LATERAL (SELECT int(count(*)) AS n FROM {right} WHERE r.k = l.k)"
