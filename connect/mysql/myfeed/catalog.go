package myfeed

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/internal/feed"
)

// A table is one that is followed, or whose changes cascade to one that is. The
// engine carries out a cascade by itself, and the binlog has no rows of it.
type table struct {
	// followed is its name in the config, or empty.
	followed string
	types    map[string]string // by column
	primary  []string
	keys     []foreignKey
	exists   bool
	problem  error

	// onDelete and onUpdate are the followed tables that a delete may reach, and
	// those that an update of each column may.
	onDelete []string
	onUpdate map[string][]string
	// reaches is all of those, and itself if it is followed.
	reaches []string
}

// A catalog is what the server says of the tables now, which may be later than the
// event being read. But then the statement that changed one is still to come in the
// log, and resets whatever it reaches.
type catalog struct {
	server   *server
	status   logStatus
	tables   map[name]*table
	followed []*table
}

func readCatalog(s *server, cfg change.FeedConfig, known func(table string) bool) (*catalog, error) {
	status, err := s.logStatus()
	if err != nil {
		return nil, err
	}
	c := &catalog{server: s, status: status, tables: map[name]*table{}}
	for _, followed := range cfg.Tables {
		var n name
		n.database, n.table = feed.Split(followed)
		t, err := c.load(n)
		if err != nil {
			return nil, err
		}
		t.followed, c.followed = followed, append(c.followed, t)
		c.link(t, followed)
		if t.problem == nil && (t.exists || !known(followed)) { // One that was dropped may come back.
			t.problem = c.checkFollowed(t, n, cfg.Columns[followed])
		}
	}
	return c, nil
}

// fold returns a name as the server compares it.
func (c *catalog) fold(n name) name {
	if c.server.variables["lower_case_table_names"] == "0" {
		return n
	}
	return name{strings.ToLower(n.database), strings.ToLower(n.table)}
}

func (c *catalog) find(n name) *table { return c.tables[c.fold(n)] }

// load reads a table, and those that cascade to it.
func (c *catalog) load(n name) (*table, error) {
	if t := c.find(n); t != nil {
		return t, nil
	}
	t := &table{types: map[string]string{}, onUpdate: map[string][]string{}}
	c.tables[c.fold(n)] = t
	// MariaDB's information_schema shows no foreign keys to a user who can only read.
	definition, err := c.server.query("SHOW CREATE TABLE " + n.quoted())
	var columns [][]string
	if err == nil {
		columns, err = c.server.query("SHOW COLUMNS FROM " + n.quoted())
	}
	switch code := number(err); {
	case code == mysql.ER_NO_SUCH_TABLE || code == mysql.ER_BAD_DB_ERROR:
		return t, nil
	case code == mysql.ER_TABLEACCESS_DENIED_ERROR || code == mysql.ER_DBACCESS_DENIED_ERROR:
		t.problem = fmt.Errorf("%w; to allow it: GRANT SELECT ON %s TO the feed's user", err, n.quoted())
		return t, nil
	case err != nil:
		return nil, err
	case len(definition[0]) > 2:
		t.problem = fmt.Errorf("%s is a view: follow the tables behind it", n.quoted())
	case !c.status.logs(n.database):
		t.problem = fmt.Errorf("the binlog leaves out %s: change binlog_do_db or binlog_ignore_db in the server's configuration", n.quoted())
	}
	t.exists, t.keys = true, foreignKeys(definition[0][1], n.database)
	for _, column := range columns {
		t.types[column[0]] = column[1]
		if column[3] == "PRI" {
			t.primary = append(t.primary, column[0])
		}
	}
	for _, key := range t.keys {
		if _, err := c.load(key.parent); err != nil {
			return nil, err
		}
	}
	return t, nil
}

func (s logStatus) logs(database string) bool {
	if s.only != "" {
		return slices.Contains(strings.Split(s.only, ","), database)
	}
	return !slices.Contains(strings.Split(s.except, ","), database)
}

// link notes that t and its ancestors reach a followed table.
func (c *catalog) link(t *table, followed string) {
	if slices.Contains(t.reaches, followed) {
		return
	}
	t.reaches = append(t.reaches, followed)
	for _, key := range t.keys {
		parent := c.find(key.parent)
		if key.onDelete {
			parent.onDelete = append(parent.onDelete, followed)
		}
		if key.onUpdate {
			for _, column := range key.columns {
				column = strings.ToLower(column)
				parent.onUpdate[column] = append(parent.onUpdate[column], followed)
			}
		}
		c.link(parent, followed)
	}
}

func (c *catalog) checkFollowed(t *table, n name, needed []string) error {
	if !t.exists {
		return fmt.Errorf("there is no table %s; its name must be as in the catalog, without quotes", t.followed)
	}
	for column, sqlType := range t.types {
		if strings.HasSuffix(sqlType, "COMPRESSED*/") {
			return fmt.Errorf("the column %q of %s is COMPRESSED, which the feed cannot decode: use page compression instead", column, n.quoted())
		}
	}
	for _, column := range needed {
		if t.types[column] == "" {
			return fmt.Errorf("%s has no column %q", n.quoted(), column)
		}
		if image := c.server.variables["binlog_row_image"]; !strings.HasPrefix(image, "FULL") && !slices.Contains(t.primary, column) {
			return fmt.Errorf("with binlog_row_image=%s the binlog may lack the old value of %q in %s: set it to FULL in the server's configuration, and with SET GLOBAL", image, column, n.quoted())
		}
	}
	return nil
}

// problem says why the tables cannot be followed, if they cannot.
func (c *catalog) problem() error {
	var all []error
	for _, t := range c.tables {
		if t.problem != nil {
			all = append(all, t.problem)
		}
	}
	slices.SortFunc(all, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return errors.Join(all...)
}

// shapes say only which tables are refused, since the binlog tells of all else.
func (c *catalog) shapes() feed.Shapes {
	shapes := feed.Shapes{}
	for _, t := range c.followed {
		shapes[t.followed] = ""
	}
	for _, t := range c.tables {
		for _, followed := range t.reaches {
			if t.problem != nil {
				shapes[followed] = "unfit"
			}
		}
	}
	return shapes
}

var numeric = regexp.MustCompile(`^((tiny|small|medium|big)?int|decimal|float|double|bit|year)\b`)

// keyTypes returns the types of the followed tables' primary keys, and of the columns needed.
func (c *catalog) keyTypes(needed map[string][]string) map[string]change.Types {
	all := map[string]change.Types{}
	for _, t := range c.followed {
		types := change.Types{}
		for _, column := range slices.Concat(t.primary, needed[t.followed]) {
			switch sqlType := t.types[column]; {
			case numeric.MatchString(sqlType):
				types[column] = change.Number
			case sqlType == "uuid":
				types[column] = change.UUID
			case sqlType != "":
				types[column] = change.Text
			}
		}
		all[t.followed] = types
	}
	return all
}

// affected returns the followed tables that are named, or that those named reach.
func (c *catalog) affected(names []name) (tables []string) {
	for have, t := range c.tables {
		if slices.ContainsFunc(names, func(n name) bool {
			return !n.isLegible() || c.fold(n) == have || c.fold(n) == name{database: have.database}
		}) {
			tables = append(tables, t.reaches...)
		}
	}
	slices.Sort(tables)
	return slices.Compact(tables)
}
