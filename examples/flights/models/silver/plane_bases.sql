-- A plane's base is the airport that it left most often in a month. A row holds until the base changes.
CREATE MATERIALIZED VIEW silver.plane_bases AS
WITH monthly AS (
    SELECT tailnum, month, max_by(origin, struct(flights, origin)) AS base
    FROM (SELECT tailnum, trunc(day, 'MM') AS month, origin, count(*) AS flights FROM silver.flights GROUP BY ALL)
    GROUP BY tailnum, month
),
compared AS (
    SELECT *, lag(base) OVER (PARTITION BY tailnum ORDER BY month) AS earlier FROM monthly
)
SELECT tailnum, base, month AS valid_from, lead(month) OVER (PARTITION BY tailnum ORDER BY month) AS valid_to
FROM compared
WHERE NOT base <=> earlier;
