// Package myfeed follows the changes to MySQL or MariaDB tables in the binlog.
//
// The server needs binlog_format=ROW and binlog_row_metadata=FULL, and MySQL also
// gtid_mode=ON. The user needs REPLICATION SLAVE, REPLICATION CLIENT, and SELECT on
// the tables. The feed writes nothing to the server. The events are those of package
// change. See docs/change-feeds.md.
package myfeed

import (
	"context"
	"fmt"

	sqldriver "github.com/go-sql-driver/mysql"

	"github.com/weirflow/weir/change"
	"github.com/weirflow/weir/connect/internal/feed"
	"github.com/weirflow/weir/connect/mysql/internal/myurl"
)

// New returns a feed that connects on its first Fetch.
func New(cfg change.FeedConfig) (change.Feed, error) {
	url, err := myurl.Parse(cfg.URL, nil)
	if err == nil {
		cfg, err = feed.Resolve(cfg)
	}
	if err != nil {
		return nil, fmt.Errorf("myfeed: %w", err)
	}
	return feed.New("mysql "+url.Addr, cfg, func(ctx context.Context, out *feed.Writer) error {
		return follow(ctx, cfg, url, out)
	}), nil
}

// follow is a [feed.Driver]. It has one connection for the log and one for queries.
func follow(ctx context.Context, cfg change.FeedConfig, url *sqldriver.Config, out *feed.Writer) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	s, err := connectServer(ctx, url)
	if err != nil {
		return err
	}
	if err := s.check(); err != nil {
		return err
	}
	c, err := readCatalog(s, cfg, out.Knows)
	if err != nil {
		return err
	}
	out.Describe(c.keyTypes(cfg.Columns))
	if problem := c.problem(); problem != nil {
		return out.Refuse(ctx, c.shapes(), problem)
	}

	from := out.Position()
	if from == (feed.Position{}) {
		if from, err = s.visibleEnd(ctx); err != nil {
			return err
		}
	} else if from.Server != s.id {
		return feed.Lost("this is another server")
	}
	log, err := openBinlog(ctx, url, s, from)
	if err != nil {
		return err
	}
	if err := out.Start(ctx, log.position(), c.shapes()); err != nil {
		return err
	}
	r := &reader{cfg: cfg, server: s, catalog: c, log: log, out: out, layouts: map[*table]*layout{}, mapped: map[uint64]*layout{}, prepared: map[string][]string{}}
	return out.Follow(ctx, func(ctx context.Context) error {
		context.AfterFunc(ctx, hangUp)
		return r.read(ctx)
	}, func(context.Context) (feed.Position, error) { return s.probe() })
}
