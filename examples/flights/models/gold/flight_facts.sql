CREATE MATERIALIZED VIEW gold.flight_facts PARTITIONED BY (months(day)) AS
SELECT f.day, l.name AS airline, f.origin, coalesce(p.name, f.dest) AS destination, f.distance, f.arr_delay, b.base
FROM silver.flights f
JOIN raw.airlines l USING (carrier)
LEFT JOIN raw.airports p ON f.dest = p.faa
JOIN silver.plane_bases b
    ON f.tailnum = b.tailnum AND f.day >= b.valid_from AND (f.day < b.valid_to OR b.valid_to IS NULL);
