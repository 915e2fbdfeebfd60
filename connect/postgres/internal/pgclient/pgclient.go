// Package pgclient is what the sink and the feed share as clients of PostgreSQL.
package pgclient

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weirflow/weir/connect/internal/sqlsink"
)

// ParseURL returns the settings of a URL. Its errors never hold the password.
func ParseURL(url string) (*pgxpool.Config, error) {
	if !strings.HasPrefix(url, "postgres://") && !strings.HasPrefix(url, "postgresql://") {
		return nil, errors.New("the url must be like postgres://user:password@host:5432/database")
	}
	if err := sqlsink.CheckUserinfo(url); err != nil {
		return nil, err
	}
	cfg, err := pgxpool.ParseConfig(url)
	if err == nil {
		conn := cfg.ConnConfig
		conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, 10*time.Second)
		conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "weir")
		conn.RuntimeParams["client_encoding"] = "UTF8"
		return cfg, nil
	}
	// The error quotes the URL, and hides the password only where it can find it.
	// So ask again about the options alone.
	var options []string
	_, query, _ := strings.Cut(url, "?")
	for option := range strings.SplitSeq(query, "&") {
		if name, _, _ := strings.Cut(option, "="); strings.HasPrefix(name, "ssl") && name != "sslpassword" || name == "connect_timeout" || name == "target_session_attrs" {
			options = append(options, option)
		}
	}
	if _, err := pgxpool.ParseConfig("postgres://host/?" + strings.Join(options, "&")); err != nil {
		return nil, fmt.Errorf("the url's options: %w", err)
	}
	return nil, errors.New("the url is not valid: check its port and options, and percent-encode any of @ : / ? # % in its password")
}

// Name is what errors call the database.
func Name(conn *pgx.ConnConfig) string {
	return "postgres " + net.JoinHostPort(conn.Host, strconv.Itoa(int(conn.Port))) + "/" + conn.Database
}

// Code returns the SQLSTATE of a server's error, and is empty for any other.
func Code(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}
