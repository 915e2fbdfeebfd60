package myfeed

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// A name is a table's, or with no table a whole database's.
type name struct{ database, table string }

// isLegible is false for a name in a session's character set that is not UTF-8.
func (n name) isLegible() bool { return utf8.ValidString(n.database) && utf8.ValidString(n.table) }

func (n name) quoted() string {
	escape := strings.NewReplacer("`", "``").Replace
	return "`" + escape(n.database) + "`.`" + escape(n.table) + "`"
}

// A token is a word, a quoted name, a string or a mark. The zero token is the end.
type token struct {
	text  string
	quote byte
}

func (t token) is(words ...string) bool {
	return t.quote == 0 && slices.ContainsFunc(words, func(word string) bool { return strings.EqualFold(t.text, word) })
}

// A scanner reads the tokens of SQL that a server has accepted.
type scanner struct {
	token
	rest     string
	database string // that of a name with none
}

func scan(sql, database string) *scanner {
	s := &scanner{rest: sql, database: database}
	s.next()
	return s
}

func (s *scanner) done() bool { return s.token == token{} }

// next moves on, and returns the token that it has passed.
func (s *scanner) next() token {
	passed := s.token
	s.skipBlanks()
	switch {
	case s.rest == "":
		s.token = token{}
	case strings.IndexByte("`\"'", s.rest[0]) >= 0:
		s.readQuoted()
	default:
		end := 0
		for end < len(s.rest) && inWord(s.rest[end]) {
			end++
		}
		end = max(end, 1)
		s.token, s.rest = token{text: s.rest[:end]}, s.rest[end:]
	}
	return passed
}

func inWord(c byte) bool {
	return c >= utf8.RuneSelf || c == '_' || c == '$' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}

// skipBlanks passes white space and comments. It enters those that the server runs,
// /*!50700 like this */. The server blanks out the ! of any that it did not run.
func (s *scanner) skipBlanks() {
	for s.rest != "" {
		switch r := s.rest; {
		case r[0] <= ' ':
			s.rest = r[1:]
		case strings.HasPrefix(r, "/*!"), strings.HasPrefix(r, "/*M!"):
			_, r, _ = strings.Cut(r, "!")
			s.rest = strings.TrimLeft(r, "0123456789")
		case strings.HasPrefix(r, "/*"):
			_, s.rest, _ = strings.Cut(r[2:], "*/")
		case strings.HasPrefix(r, "*/"):
			s.rest = r[2:]
		case r[0] == '#', strings.HasPrefix(r, "--") && (len(r) == 2 || r[2] <= ' '):
			_, s.rest, _ = strings.Cut(r, "\n")
		default:
			return
		}
	}
}

func (s *scanner) readQuoted() {
	quote, i := s.rest[0], 1
	var text []byte
	for ; i < len(s.rest); i++ {
		c, more := s.rest[i], i+1 < len(s.rest)
		if more && (c == quote && s.rest[i+1] == quote || c == '\\' && quote != '`') {
			i++
		} else if c == quote {
			break
		}
		text = append(text, s.rest[i])
	}
	s.token, s.rest = token{string(text), quote}, s.rest[min(i+1, len(s.rest)):]
}

// skip passes the token if it is one of the words, and reports whether it was.
func (s *scanner) skip(words ...string) bool {
	found := s.is(words...)
	if found {
		s.next()
	}
	return found
}

// seek moves past the next of the words, and returns it, or else the end.
func (s *scanner) seek(words ...string) token {
	for !s.done() && !s.is(words...) {
		s.next()
	}
	return s.next()
}

func (s *scanner) name() name {
	s.skip(".") // .table is an old spelling of table.
	first := s.next().text
	if s.skip(".") {
		return name{first, s.next().text}
	}
	return name{s.database, first}
}

// list reads the next list of names in brackets.
func (s *scanner) list() (names []string) {
	for s.seek("("); !s.done() && !s.skip(")"); s.skip(",") {
		names = append(names, s.next().text)
	}
	return names
}
