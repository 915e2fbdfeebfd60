package main

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/weirflow/weir/journal"
)

// consequences says, for each kind of damage, what is wrong and what a repair does.
var consequences = map[journal.DamageKind]string{
	journal.BadSegmentHeader: "its header is damaged; a repair writes it again, and loses nothing",
	journal.ForeignSegment:   "it belongs to another journal, or was renamed; a repair takes it out",
	journal.BadHead:          "it is missing, damaged or out of date, so events may be gone from the end unseen; a repair makes it again from the other files",
	journal.BadEnd:           "it ends with bytes that may have been events or a torn write; a repair cuts them off",
	journal.BadReader:        "the position in it is lost; a repair starts it from the oldest event retained, so events may be delivered again",
	journal.BadRepairs:       "the record of earlier repairs is damaged; a repair makes it again and gives the retained events new ids, so a replay may double them",
}

func (c *verifyCommand) print(dir string, report journal.Report) {
	verdict := "ok"
	if len(report.Damage) > 0 && c.Repair {
		verdict = "repaired"
	} else if len(report.Damage) > 0 {
		verdict = "DAMAGED"
	}
	fmt.Printf("%s: %s, %s intact", dir, verdict, comma(report.Intact))
	if report.LostBefore > 0 {
		fmt.Printf(", %s given up by earlier repairs", comma(report.LostBefore))
	}
	fmt.Println()
	for _, d := range report.Damage {
		if d.Kind != journal.BadMessages {
			fmt.Printf("  %s: %s\n", filepath.Base(d.Path), consequences[d.Kind])
			continue
		}
		where := "cut short, or a segment is missing"
		if d.Length > 0 {
			where = fmt.Sprintf("%s bytes from byte %d are damaged", comma(uint64(d.Length)), d.Byte)
		}
		fmt.Printf("  %s: %s: %s lost, at offsets %d to %d%s\n", filepath.Base(d.Path), where, comma(d.To-d.From), d.From, d.To-1, period(d))
		for _, reader := range slices.Sorted(maps.Keys(d.Unread)) {
			fmt.Printf("    %s had not yet had %s of them\n", reader, comma(d.Unread[reader]))
		}
	}
	if report.Aside != "" {
		fmt.Println("  the damaged bytes are in", report.Aside)
	}
}

func period(d journal.Damage) (text string) {
	const layout = "2006-01-02T15:04:05.000Z"
	for _, bound := range []struct {
		word string
		time time.Time
	}{{"from", d.After}, {"until", d.Before}} {
		if !bound.time.IsZero() {
			text += " " + bound.word + " " + bound.time.UTC().Format(layout)
		}
	}
	if text != "" {
		text = ", accepted" + text
	}
	return text
}
