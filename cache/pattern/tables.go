package pattern

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/change"
)

// Tables has the patterns of each table, by its name in a [change.Event].
type Tables map[string][]*Pattern

// ParseTables reads the patterns of at least one table.
func ParseTables(keys map[string][]string) (Tables, error) {
	if len(keys) == 0 {
		return nil, errors.New("keys is required: give each table a pattern, such as public.users: user:{id}")
	}
	tables := Tables{}
	for _, table := range slices.Sorted(maps.Keys(keys)) {
		if !strings.Contains(table, ".") {
			return nil, fmt.Errorf("table %q needs its schema or database, as in public.users", table)
		}
		if len(keys[table]) == 0 {
			return nil, fmt.Errorf("table %s has no key pattern", table)
		}
		for _, text := range keys[table] {
			p, err := Parse(text)
			if err != nil {
				return nil, fmt.Errorf("table %s: %w", table, err)
			}
			tables[table] = append(tables[table], p)
		}
	}
	return tables, nil
}

// Columns returns the columns whose old and new values a feed should supply, by table.
func (t Tables) Columns() map[string][]string {
	columns := map[string][]string{}
	for table, patterns := range t {
		var all []string
		for _, p := range patterns {
			all = append(all, p.columns...)
		}
		slices.Sort(all)
		columns[table] = slices.Compact(all)
	}
	return columns
}

// Stale is what some changes have made stale.
type Stale struct {
	// Keys has the keys of the rows before and after, perhaps more than once.
	Keys map[*Pattern][]string
	// All has the patterns of which any key may be stale: after a truncate, a
	// reset, or a change that lacks a column. Cause is the last such message.
	All   map[*Pattern]bool
	Cause weir.ID
	// Incomplete counts the changes that lacked a column, and Ignored those to other tables.
	Incomplete, Ignored int
	// Rejected is nil, or [weir.Outcomes] for the messages that show a mistake. A
	// sink returns it once it has dealt with the rest.
	Rejected error

	expressions map[string]bool // for the keys of All
}

// Stale reads a batch of change events.
func (t Tables) Stale(msgs []weir.Message) Stale {
	s := Stale{Keys: map[*Pattern][]string{}, All: map[*Pattern]bool{}, expressions: map[string]bool{}}
	var outcomes weir.Outcomes
	for i := range msgs {
		if err := s.add(t, &msgs[i]); err != nil {
			if outcomes == nil {
				outcomes = make(weir.Outcomes, len(msgs))
				s.Rejected = outcomes
			}
			outcomes[i] = weir.Reject(err)
		}
	}
	return s
}

// Matcher matches the keys of All: those that some row could have had.
func (s *Stale) Matcher() *regexp.Regexp {
	return regexp.MustCompile(`(?s)^(?:` + strings.Join(slices.Sorted(maps.Keys(s.expressions)), "|") + `)$`)
}

func (s *Stale) addAll(p *Pattern, types change.Types, cause weir.ID) {
	s.All[p], s.expressions[p.expression(types)], s.Cause = true, true, cause
}

// numbersOf returns what a row shows of its table's types.
func numbersOf(row change.Row) change.Types {
	types := change.Types{}
	for _, c := range row {
		if c.Value.Kind() == '0' {
			types[c.Name] = change.Number
		}
	}
	return types
}

func (s *Stale) add(t Tables, msg *weir.Message) error {
	e, err := change.Parse(msg.Body)
	if err != nil {
		return err
	}
	if t[e.Table] == nil {
		s.Ignored++
	}
	for _, p := range t[e.Table] {
		if e.Op == change.Truncate || e.Op == change.Reset {
			s.addAll(p, e.Types, msg.ID)
			continue
		}
		var missing string
		if e.Op != change.Insert {
			missing = s.addKey(p, e.Old, e.Key)
		}
		if e.Op != change.Delete && missing == "" {
			missing = s.addKey(p, e.New, e.Key, e.Old) // What New leaves out is unchanged.
		}
		if missing == "" {
			continue
		}
		s.addAll(p, numbersOf(slices.Concat(e.Old, e.New)), msg.ID)
		s.Incomplete++
		if e.Op == change.Insert && len(e.Old) == 0 { // A new row comes whole.
			err = fmt.Errorf("table %s has no column %q, so every key of the pattern %s was invalidated", e.Table, missing, p)
		}
	}
	return err
}

func (s *Stale) addKey(p *Pattern, rows ...change.Row) (missing string) {
	key, exists, missing := p.key(rows...)
	if keys := s.Keys[p]; exists && (len(keys) == 0 || keys[len(keys)-1] != key) {
		s.Keys[p] = append(keys, key)
	}
	return missing
}
