package myfeed

import "strings"

// A statement is what some SQL in the binlog does, as far as a feed cares.
type statement struct {
	kind  kind
	names []name // of what it truncates or alters
	xid   string
}

type kind uint8

const (
	harmless kind = iota
	begins
	commits
	rollsBack
	rollsBackPart
	xaStarts
	xaEnds
	xaCommits
	xaRollsBack
	truncates
	// alters is whatever creates, changes, renames or drops a table.
	alters
	// writes is whatever else, since it may change rows.
	writes
)

func parseStatement(sql, database string) statement {
	s := scan(sql, database)
	for s.skip("SET") {
		if !s.skip("STATEMENT") { // MariaDB's SET STATEMENT name = value FOR statement.
			return statement{}
		}
		s.seek("FOR")
	}
	switch verb := strings.ToUpper(s.next().text); verb {
	case "", "ANALYZE", "FLUSH", "GRANT", "INSTALL", "OPTIMIZE", "RELEASE", "REVOKE", "SAVEPOINT", "UNINSTALL":
		if verb == "ANALYZE" && s.is("FORMAT", "UPDATE", "DELETE", "INSERT", "REPLACE", "SELECT") { // MariaDB runs it.
			return statement{kind: writes}
		}
		return statement{}
	case "BEGIN":
		return statement{kind: begins}
	case "COMMIT":
		return statement{kind: commits}
	case "ROLLBACK":
		if s.done() {
			return statement{kind: rollsBack}
		}
		return statement{kind: rollsBackPart}
	case "XA":
		kinds := map[string]kind{"START": xaStarts, "END": xaEnds, "COMMIT": xaCommits, "ROLLBACK": xaRollsBack}
		return statement{kind: kinds[strings.ToUpper(s.text)], xid: strings.TrimSpace(s.rest)}
	case "TRUNCATE":
		s.skip("TABLE")
		return statement{kind: truncates, names: []name{s.name()}}
	case "ALTER", "CREATE", "DROP", "RENAME", "REPAIR":
		return parseDefinition(verb, s)
	default:
		return statement{kind: writes}
	}
}

func parseDefinition(verb string, s *scanner) statement {
	replaces := s.is("OR")
	object := s.seek("TABLE", "TABLES", "DATABASE", "SCHEMA",
		"TEMPORARY", "INDEX", "VIEW", "TRIGGER", "PROCEDURE", "FUNCTION", "PACKAGE", "EVENT", "USER", "ROLE", "SEQUENCE", "SERVER", "TABLESPACE")
	if s.skip("IF") {
		s.seek("EXISTS")
	}
	if object.is("DATABASE", "SCHEMA") && (verb == "DROP" || replaces) {
		return statement{kind: alters, names: []name{{database: s.text}}}
	} else if !object.is("TABLE", "TABLES") {
		return statement{}
	}

	// The first name is a table's. So is any that follows one of these.
	leaders := []string{",", "TO"}
	switch verb {
	case "CREATE":
		leaders = []string{"SELECT"}
	case "ALTER":
		leaders = []string{"RENAME", "TABLE"}
	}
	altered := statement{kind: alters, names: []name{s.name()}}
	for leader := s.seek(leaders...); leader != (token{}); leader = s.seek(leaders...) {
		if leader.is("SELECT") { // It is not logged in row format.
			return statement{kind: writes}
		}
		s.skip("TO", "AS", "=")
		altered.names = append(altered.names, s.name())
	}
	return altered
}

// A foreignKey is one whose parent's changes reach the child's rows.
type foreignKey struct {
	parent             name
	columns            []string // the parent's
	onDelete, onUpdate bool
}

// foreignKeys reads the text of SHOW CREATE TABLE.
func foreignKeys(definition, database string) (keys []foreignKey) {
	for s := scan(definition, database); s.seek("REFERENCES") != (token{}); {
		key := foreignKey{parent: s.name(), columns: s.list()}
		for s.skip("ON") {
			deletes, acts := s.next().is("DELETE"), s.is("CASCADE", "SET")
			key.onDelete, key.onUpdate = key.onDelete || acts && deletes, key.onUpdate || acts && !deletes
			s.skip("SET", "NO")
			s.next()
		}
		if key.onDelete || key.onUpdate {
			keys = append(keys, key)
		}
	}
	return keys
}
