package pgfeed

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/internal/feed"
)

// relationsQuery lists the feed's tables and those in its publication, each followed
// by its partitions. It takes no lock on any of them.
//
// A stamp is made of the versions of catalog rows, so that it differs after a change
// that was undone. It takes in the labels of enums, since renaming one changes rows. A
// partition's has its file, which is how its TRUNCATE shows.
const relationsQuery = `
WITH RECURSIVE published AS (
	SELECT r.oid, r.prrelid, coalesce(to_jsonb(r)->>'prqual', to_jsonb(r)->>'prattrs') IS NOT NULL AS filtered
	FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid WHERE p.pubname = $1
), roots AS (
	SELECT c.oid FROM unnest($2::text[], $3::text[]) t(schema, name)
	JOIN pg_namespace n ON n.nspname = t.schema JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.name
	UNION SELECT prrelid FROM published
), tree AS (
	SELECT oid AS root, oid FROM roots
	UNION SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
)
SELECT n.nspname || '.' || c.relname, format('%I.%I', n.nspname, c.relname), c.oid, c.oid = root,
	c.relkind::text, c.relpersistence = 'p', c.relispartition, p.oid IS NOT NULL, coalesce(p.filtered, false),
	a.sent, a.key, a.identity, a.virtual, c.relreplident = 'f' OR a.identity IS NOT NULL,
	concat_ws(' ', c.oid, p.oid, c.relreplident, c.relpersistence, a.key, a.identity, CASE WHEN c.oid = root
		THEN concat((SELECT xmin FROM pg_type WHERE oid = c.reltype), ' ', n.xmin, ' ', a.versions) ELSE c.relfilenode::text END)
FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN published p ON p.prrelid = c.oid
CROSS JOIN LATERAL (
	SELECT string_agg(concat(a.xmin, (SELECT string_agg(' ' || e.xmin, '' ORDER BY e.oid) FROM pg_type t
			JOIN pg_enum e ON e.enumtypid IN (t.oid, t.typelem, t.typbasetype) WHERE t.oid = a.atttypid)), ',' ORDER BY attnum) AS versions,
		array_agg(attname::text ORDER BY attnum) FILTER (WHERE NOT attisdropped AND (attgenerated = '' OR attgenerated = 's' AND $4)) AS sent,
		array_agg(attname::text ORDER BY attnum) FILTER (WHERE NOT attisdropped AND attgenerated = 'v' AND c.relreplident = 'f') AS virtual,
		array_agg(attname::text ORDER BY attnum) FILTER (WHERE attnum = ANY (k.indkey[:k.indnkeyatts - 1])) AS key,
		array_agg(attname::text ORDER BY attnum) FILTER (WHERE NOT attisdropped AND (c.relreplident = 'f' OR attnum = ANY (i.indkey[:i.indnkeyatts - 1]))) AS identity
	FROM pg_attribute a
	LEFT JOIN pg_index k ON k.indrelid = c.oid AND k.indisprimary
	LEFT JOIN pg_index i ON i.indrelid = c.oid AND i.indisvalid AND i.indimmediate
		AND (c.relreplident = 'd' AND i.indisprimary OR c.relreplident = 'i' AND i.indisreplident)
	WHERE attrelid = c.oid AND attnum > 0
) a
ORDER BY root, c.oid <> root, c.oid`

// A relation is a row of relationsQuery.
type relation struct {
	Name, Quoted        string
	OID                 uint32
	Root                bool
	Kind                string
	Logged, Partition   bool
	Published, Filtered bool
	// Sent are the columns that the log has, and Identity those that it has old values of.
	Sent, Key, Identity []string
	// Virtual are those of Identity that are not stored, and so cannot be published.
	Virtual     []string
	HasIdentity bool
	Stamp       string
}

const plainTable, partitionedTable = "r", "p"

// A table is a relation, and then all its partitions.
type table []relation

// A catalog is what the server says of the feed's tables and its publication.
type catalog struct {
	tables map[string]table
	// publication is its stamp, or empty if there is none.
	publication  string
	publishesAll bool
	// sendsGenerated says that the server can publish stored generated columns.
	sendsGenerated bool
}

func (s *session) readCatalog(ctx context.Context) (catalog, error) {
	var schemas, names []string
	for _, table := range s.Tables {
		schema, name := feed.Split(table)
		schemas, names = append(schemas, schema), append(names, name)
	}
	c := catalog{tables: map[string]table{}}
	err := s.ask(ctx, `SELECT coalesce(min(oid || ' ' || xmin), ''), current_setting('server_version_num')::int >= 180000,
			coalesce(bool_and(pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot AND coalesce(to_jsonb(p)->>'pubgencols', 's') = 's'), false)
		FROM pg_publication p WHERE pubname = $1`, []any{s.object}, &c.publication, &c.sendsGenerated, &c.publishesAll)
	if err != nil {
		return c, err
	}
	return c, s.use(ctx, func(ctx context.Context) error {
		rows, _ := s.sql.Query(ctx, relationsQuery, s.object, schemas, names, c.sendsGenerated) // The rows carry the error.
		relations, err := pgx.CollectRows(rows, pgx.RowToStructByPos[relation])
		var root string
		for _, r := range relations {
			if r.Root {
				root = r.Name
			}
			c.tables[root] = append(c.tables[root], r)
		}
		return err
	})
}

// typesQuery gives the types of tables' columns, looking through a domain.
const typesQuery = `
SELECT attrelid, attname, CASE
	WHEN base = ANY ('{int2,int4,int8,oid,float4,float8,numeric}'::regtype[]) THEN 'number'
	WHEN base = 'uuid'::regtype THEN 'uuid' ELSE 'text' END
FROM pg_attribute JOIN pg_type t ON t.oid = atttypid, coalesce(nullif(typbasetype, 0), atttypid) base
WHERE attrelid = ANY ($1) AND attnum > 0`

// describe tells the feed the types of the columns that keys are made of.
func (s *session) describe(ctx context.Context) error {
	roots, types := map[uint32]relation{}, map[string]change.Types{}
	for name, t := range s.catalog.tables {
		roots[t[0].OID], types[name] = t[0], change.Types{}
	}
	return s.use(ctx, func(ctx context.Context) error {
		var (
			oid    uint32
			column string
			is     change.Type
		)
		rows, _ := s.sql.Query(ctx, typesQuery, slices.Collect(maps.Keys(roots))) // The rows carry the error.
		_, err := pgx.ForEachRow(rows, []any{&oid, &column, &is}, func() error {
			if r := roots[oid]; slices.Contains(r.Key, column) || slices.Contains(s.Columns[r.Name], column) {
				types[r.Name][column] = is
			}
			return nil
		})
		s.out.Describe(types)
		return err
	})
}

func (c catalog) shapes(tables []string) feed.Shapes {
	shapes := feed.Shapes{}
	for _, name := range tables {
		stamps := []byte(c.publication)
		for _, r := range c.tables[name] {
			stamps = append(append(stamps, '\n'), r.Stamp...)
		}
		shapes[name] = fmt.Sprintf("%.8x", sha256.Sum256(stamps))
	}
	return shapes
}

// breaksWrites reports whether publishing the table makes the server refuse some
// UPDATE or DELETE.
func (t table) breaksWrites() bool {
	return slices.ContainsFunc(t, func(r relation) bool { return r.Kind == plainTable && (!r.HasIdentity || r.Virtual != nil) })
}

// hasOld reports whether the log has a column's old value, whatever the partition.
func (t table) hasOld(column string) bool {
	return !slices.ContainsFunc(t, func(r relation) bool { return r.lacksOld(column) })
}

func (r relation) lacksOld(column string) bool {
	return (r.Root || r.Kind == plainTable) && !slices.Contains(r.Identity, column)
}

// problem says why the table cannot be followed, if it cannot.
func (t table) problem(needed []string) error {
	root := t[0]
	for _, r := range t {
		switch {
		case r.Kind != plainTable && r.Kind != partitionedTable:
			return fmt.Errorf("%s is not an ordinary table, so the log does not have its changes", r.Quoted)
		case !r.Logged:
			return fmt.Errorf("%s is not logged: run ALTER TABLE %[1]s SET LOGGED", r.Quoted)
		case !r.Root && !r.Partition:
			return fmt.Errorf("%s is inherited by %s, whose changes would be missed: follow the tables that inherit it, or use partitions", root.Quoted, r.Quoted)
		case r.Kind == plainTable && !r.HasIdentity:
			return fmt.Errorf("%s has no replica identity, so publishing it would make UPDATE and DELETE fail: "+
				"give it a primary key that is not deferrable and REPLICA IDENTITY DEFAULT, or run ALTER TABLE %[1]s REPLICA IDENTITY FULL", r.Quoted)
		case r.Kind == plainTable && r.Virtual != nil:
			return fmt.Errorf("%s has the virtual column %q and REPLICA IDENTITY FULL, so publishing it would make UPDATE and DELETE fail: "+
				"make the column STORED, or use another replica identity", r.Quoted, r.Virtual[0])
		}
	}
	for _, column := range slices.Concat(root.Key, needed) {
		if !slices.Contains(root.Sent, column) {
			return fmt.Errorf("%s has no column %q, or it is generated, and so not in the log", root.Quoted, column)
		}
		for _, r := range t {
			if r.lacksOld(column) {
				return fmt.Errorf("the log would not have the old value of %q in %s: run ALTER TABLE %[2]s REPLICA IDENTITY FULL", column, r.Quoted)
			}
		}
	}
	return nil
}
