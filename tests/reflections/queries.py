"""Seeded dashboard queries over the table that `sales.py` makes."""

import random

# Each has a total order of its own, and no two rows of an answer agree in all of the chosen ones.
GROUPS = [
    "region",
    "product",
    "paid",
    "size",
    "shipped",
    "rate",
    "place.city",
    "upper(region)",
    "coalesce(region, '?')",
    "nullif(product, 2)",
    "product % 2",
    "CASE WHEN product < 3 THEN 'low' ELSE region END",
    "year(shipped)",
    "trunc(shipped, 'MM')",
    "date_trunc('quarter', shipped)",
    "CAST(sold AS DATE)",
    "to_date(sold)",
    "month(sold)",
    "dayofweek(sold)",
    "date_trunc('day', sold)",
    "date_trunc('WEEK', sold)",
    "date_trunc('month', sold)",
    "date_format(sold, 'yyyy-MM')",
    "length(note)",
]
FILTERS = [
    "region = 'EU'",
    "region IS NULL",
    "region <> 'US' OR product = 1",
    "region IN ('EU', 'APAC', NULL)",
    "region NOT IN ('EU')",
    "region LIKE '%U%'",
    "region = 'nowhere'",
    "product BETWEEN 2 AND 4",
    "product <=> NULL",
    "NOT paid",
    "size > 1",
    "rate > 0.1",
    "rate = 0",
    "shipped >= DATE '2024-03-01'",
    "shipped < '2024-11-03'",
    "year(sold) = 2024",
    "sold IS NOT NULL",
    "sold >= '2024-03-10' AND sold < DATE '2024-11-04'",
    "TIMESTAMP '2024-03-11 00:00:00' > sold",
    "sold < current_date()",
    "length(note) > 1",
    "product = (SELECT max(product) FROM {t})",
    "product IN (SELECT product FROM {t} GROUP BY product HAVING count(*) > 20)",
    "1 = 0",
]
NUMBERS = [
    "count(*)",
    "count(1)",
    "count(qty)",
    "count(region)",
    "count_if(product > 2)",
    "sum(qty)",
    "avg(qty)",
    "mean(qty)",
    "min(qty)",
    "max(qty)",
    "sum(price)",
    "avg(price)",
    "count(price)",
    "max(price)",
    "sum(amount)",
    "avg(amount)",
    "min(amount)",
    "sum(weight)",
    "avg(weight)",
    "max(weight)",
    "sum(price * qty)",
    "avg(qty * price)",
    "count(DISTINCT region)",
    "count(DISTINCT product, paid)",
    "count(DISTINCT to_date(sold))",
    "sum(DISTINCT product)",
    "max(product)",
    "sum(price) FILTER (WHERE paid)",
    "avg(amount) FILTER (WHERE region = 'EU')",
    "count(*) FILTER (WHERE product = 99)",
    "sum(CASE WHEN region = 'US' THEN qty END)",
    "approx_count_distinct(buyer)",
    "approx_count_distinct(region)",
]
OTHERS = ["min(note)", "max(buyer)", "min(sold)", "max(shipped)", "bool_or(paid)", "min(size)"]
ARITHMETIC = ["{0} + {1}", "{0} / nullif({1}, 0)", "round({0} * 2, 1)", "coalesce({0}, -1)", "{0} > {1}", "-{0}"]
# No reflection can answer these; a wrong rewrite of any of them gives other rows.
TRAP_GROUPS = [
    "qty",
    "hour(sold)",
    "CAST(rate AS STRING)",
    "note",
    "date_format(sold, 'HH')",
    "date_trunc('hour', sold)",
]
TRAP_FILTERS = [
    "qty > 2",
    "sold >= '2024-03-10 12:00:00'",
    "sold <= '2024-03-11'",
    "sold > DATE '2024-03-10'",
    "id < 50",
]
TRAP_NUMBERS = [
    "sum(product)",
    "avg(product)",
    "count(DISTINCT qty)",
    "sum(DISTINCT qty)",
    "sum(qty + 1)",
    "try_sum(qty)",
    "max(amount)",
    "percentile(product, 0.5)",
    "sum(price) FILTER (WHERE qty > 2)",
    "sum(CASE WHEN paid THEN qty ELSE 1 END)",
    "approx_count_distinct(buyer, 0.2)",
]


class Queries:
    """`sources` are the table and views over it that have its columns. About one query in ten holds a trap."""

    def __init__(self, seed, table, sources):
        self.random = random.Random(seed)
        self.table = table
        self.sources = sources

    def __call__(self):
        shapes = [self.plain] * 5 + [self.sets, self.sets, self.top, self.nested, self.distinct, self.combined]
        return self.random.choice(shapes)().replace("{t}", self.table)

    def plain(self):
        groups = self.groups(0, 3)
        return self.select(groups, self.measures()) + self.group_by(groups) + self.having()

    def sets(self):
        groups = self.some(GROUPS[:7], 1, 2)
        listed = ", ".join(groups)
        forms = [f"ROLLUP ({listed})", f"CUBE ({listed})", f"GROUPING SETS (({listed}), ({groups[0]}), (), ())"]
        marks = self.some([f"grouping({groups[0]})", "grouping_id()"], 0, 2)
        return f"{self.select(groups, self.measures() + marks)} GROUP BY {self.random.choice(forms)}{self.having()}"

    def top(self):
        groups = self.groups(1, 2)
        order = ", ".join([self.random.choice(NUMBERS) + " DESC", *(f"g{index}" for index in range(len(groups)))])
        return f"{self.select(groups, self.measures())}{self.group_by(groups)} ORDER BY {order} LIMIT 3"

    def nested(self):
        groups = self.groups(1, 2)
        inner = self.select(groups, [self.number() + " AS m"]) + self.group_by(groups)
        return self.random.choice(
            [
                f"SELECT max(m), count(*) FROM ({inner})",
                f"WITH a AS ({inner}) SELECT * FROM a WHERE m >= (SELECT min(m) FROM a)",
                f"SELECT g0, m, rank() OVER (ORDER BY m) FROM ({inner})",
                f"WITH s AS (SELECT *, 2 AS two FROM {{t}}{self.where()})"
                f" SELECT two, paid, {self.number()} FROM s GROUP BY 1, 2",
            ]
        )

    def distinct(self):
        return self.select(self.groups(1, 3), []).replace("SELECT", "SELECT DISTINCT", 1)

    def combined(self):
        groups = self.groups(1, 1)
        left, right = (self.select(groups, [self.number() + " AS m"]) + self.group_by(groups) for _ in range(2))
        return self.random.choice(
            [
                f"SELECT * FROM ({left}) a FULL JOIN ({right}) b ON a.g0 <=> b.g0",
                f"{left} UNION ALL {right}",
                f"SELECT (SELECT {self.number()} FROM {{t}}), (SELECT {self.number()} FROM {{t}}{self.where()})",
            ]
        )

    def select(self, groups, measures):
        columns = [f"{group} AS g{index}" for index, group in enumerate(groups)] + measures
        return f"SELECT {', '.join(columns)} FROM {self.random.choice(self.sources)}{self.where()}"

    def group_by(self, groups):
        if not groups:
            return ""
        ordinals = [str(index + 1) for index in range(len(groups))]
        return " GROUP BY " + ", ".join(self.random.choice([groups, ordinals]))

    def groups(self, least, most):
        return self.some(GROUPS, least, most) + self.trap(TRAP_GROUPS)

    def where(self):
        filters = self.some(FILTERS, 0, 2) + self.trap(TRAP_FILTERS)
        return " WHERE " + " AND ".join(f"({item})" for item in filters) if filters else ""

    def having(self):
        return f" HAVING {self.number()} > 2" if self.random.random() < 0.2 else ""

    def measures(self):
        measures = self.some(NUMBERS + OTHERS, 1, 3) + self.trap(TRAP_NUMBERS)
        if self.random.random() < 0.3:
            measures.append(self.random.choice(ARITHMETIC).format(self.number(), self.number()))
        return measures

    def number(self):
        return self.random.choice(NUMBERS)

    def trap(self, traps):
        return [self.random.choice(traps)] if self.random.random() < 0.04 else []

    def some(self, choices, least, most):
        return self.random.sample(choices, self.random.randint(least, most))
