package pgfeed

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weirflow/weir/connect/internal/feed"
	"github.com/weirflow/weir/connect/postgres/internal/pgclient"
)

// options has a partition's changes go under the name of its table. A server that can
// publish generated columns refuses writes if one of the replica identity is left out.
func (c catalog) options() string {
	options := "publish = 'insert, update, delete, truncate', publish_via_partition_root = true"
	if c.sendsGenerated {
		options += ", publish_generated_columns = stored"
	}
	return "(" + options + ")"
}

// publish brings the publication into line with the config, and reads the catalog.
func (s *session) publish(ctx context.Context) (err error) {
	// Feeds that share the publication take turns. If this fails, hanging up unlocks.
	if err := s.exec(ctx, "SET lock_timeout = '5s'; SELECT pg_advisory_lock(hashtext('"+s.object+"'))"); err != nil {
		return err
	}
	if s.catalog, err = s.readCatalog(ctx); err != nil {
		return err
	}
	_, problem := s.checkServer(ctx)
	problem = errors.Join(problem, s.problems())
	repairs := s.catalog.withdrawals(s.object)
	if problem == nil {
		repairs = s.repairs(s.catalog)
	}
	for i, statement := range repairs {
		if err := s.exec(ctx, statement); err != nil {
			if pgclient.Code(err) == "42501" { // insufficient_privilege
				err = fmt.Errorf("%w; have the owner run: %s", err, strings.Join(repairs[i:], "; "))
			} else {
				err = fmt.Errorf("%s: %w", statement, err)
			}
			problem = errors.Join(problem, err)
			break
		}
	}
	if s.catalog, err = s.readCatalog(ctx); err != nil {
		return errors.Join(problem, err)
	}
	if err := s.exec(ctx, "SELECT pg_advisory_unlock_all()"); err != nil {
		return err
	}
	if err := s.describe(ctx); err != nil {
		return err
	}
	if problem == nil {
		problem = s.problems() // The tables may have changed meanwhile.
	}
	if problem != nil {
		return s.out.Refuse(ctx, s.catalog.shapes(s.Tables), problem)
	}
	return nil
}

// audit returns [feed.ErrChanged] if the catalog is no longer as publish left it. A
// table whose writes are failing is withdrawn now, since connecting again waits for
// the consumer.
func (s *session) audit(ctx context.Context) error {
	now, err := s.readCatalog(ctx)
	if err != nil || len(s.repairs(now)) == 0 && maps.Equal(now.shapes(s.Tables), s.catalog.shapes(s.Tables)) {
		return err
	}
	for _, statement := range now.withdrawals(s.object) {
		_ = s.exec(ctx, statement) // If it is still needed, publish tries again and says why it fails.
	}
	return feed.ErrChanged
}

func (s *session) exec(ctx context.Context, statements string) error {
	return s.use(ctx, func(ctx context.Context) error {
		_, err := s.sql.Exec(ctx, statements)
		return err
	})
}

// problems says which tables cannot be followed. One that has been dropped has no
// changes to miss, and is followed again if it comes back.
func (s *session) problems() error {
	var all []error
	for _, name := range s.Tables {
		t, exists := s.catalog.tables[name]
		if !exists {
			if !s.out.Knows(name) {
				all = append(all, fmt.Errorf("there is no table %s; its name must be as in the catalog, without quotes", name))
			}
			continue
		}
		all = append(all, t.problem(s.Columns[name]))
		for _, other := range s.catalog.tables {
			if slices.ContainsFunc(other[1:], func(r relation) bool { return r.Partition && r.OID == t[0].OID }) {
				all = append(all, fmt.Errorf("%s is a partition of %s, and would be published under that name: follow only one of them, under a new feed name", name, other[0].Name))
			}
		}
	}
	return errors.Join(all...)
}

// repairs returns the statements that the publication needs. Tables that are not
// the feed's are left in it, since they may be those of a feed that shares it.
func (d *driver) repairs(c catalog) []string {
	statements := c.withdrawals(d.object)
	if c.publication == "" {
		statements = append(statements, "CREATE PUBLICATION "+d.object+" WITH "+c.options())
	} else if !c.publishesAll {
		statements = append(statements, "ALTER PUBLICATION "+d.object+" SET "+c.options())
	}
	for _, name := range d.Tables {
		if t, exists := c.tables[name]; exists && !t.breaksWrites() && (!t[0].Published || t[0].Filtered) {
			statements = append(statements, "ALTER PUBLICATION "+d.object+" ADD TABLE ONLY "+t[0].Quoted)
		}
	}
	return statements
}

// withdrawals returns statements that take out of the publication each table whose
// writes it breaks, or that it has only a part of.
func (c catalog) withdrawals(publication string) (statements []string) {
	for _, t := range c.tables {
		if t[0].Published && (t.breaksWrites() || t[0].Filtered) {
			statements = append(statements, "ALTER PUBLICATION "+publication+" DROP TABLE ONLY "+t[0].Quoted)
		}
	}
	return statements
}
