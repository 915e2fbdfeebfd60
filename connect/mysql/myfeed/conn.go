package myfeed

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
	sqldriver "github.com/go-sql-driver/mysql"

	"github.com/weirflow/weir/connect/internal/feed"
)

// A conn is a connection that is closed when the context of its dial ends. Any
// number of goroutines may query it.
type conn struct {
	*client.Conn
	mu sync.Mutex
}

func dial(ctx context.Context, url *sqldriver.Config) (*conn, error) {
	secure := url.TLS
	for {
		c, err := client.ConnectWithDialer(ctx, "tcp", url.Addr, url.User, url.Passwd, "",
			func(ctx context.Context, network, address string) (net.Conn, error) {
				socket, err := (&net.Dialer{Timeout: url.Timeout}).DialContext(ctx, network, address)
				if err == nil {
					context.AfterFunc(ctx, func() { socket.Close() })
				}
				return socket, err
			},
			func(c *client.Conn) error {
				c.ReadTimeout, c.WriteTimeout = feed.Patience, feed.Patience
				c.SetTLSConfig(secure)
				c.SetAttributes(map[string]string{"program_name": "weir"})
				return nil
			})
		if err == nil {
			_, err = c.Execute("SET NAMES utf8mb4, sql_mode = '', sql_quote_show_create = 1, autocommit = 1")
			return &conn{Conn: c}, err
		}
		// That is tls=preferred, and the library's error has no type.
		if secure == nil || !url.AllowFallbackToPlaintext || !strings.Contains(err.Error(), "does not support TLS") {
			return nil, err
		}
		secure = nil
	}
}

// query returns rows of text, in which NULL is empty.
func (c *conn) query(statement string) ([][]string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	result, err := c.Execute(statement)
	if err != nil {
		return nil, err
	}
	defer result.Close()
	if !result.HasResultset() {
		return nil, nil
	}
	rows := make([][]string, result.RowNumber())
	for i := range rows {
		for j := range result.ColumnNumber() {
			text, err := result.GetString(i, j)
			if err != nil {
				return nil, err
			}
			rows[i] = append(rows[i], strings.Clone(text)) // The result's memory is reused.
		}
	}
	return rows, nil
}

// value returns the first value of a query, or "" if it has no rows.
func (c *conn) value(statement string) (string, error) {
	rows, err := c.query(statement)
	if len(rows) == 0 {
		return "", err
	}
	return rows[0][0], nil
}

// named returns the result of a SHOW VARIABLES or SHOW STATUS, by lower-case name.
func (c *conn) named(statement string) (map[string]string, error) {
	rows, err := c.query(statement)
	values := make(map[string]string, len(rows))
	for _, row := range rows {
		values[strings.ToLower(row[0])] = row[1]
	}
	return values, err
}

func number(err error) uint16 {
	if e, ok := errors.AsType[*mysql.MyError](err); ok {
		return e.Code
	}
	return 0
}
