// Package letterbox stores dead letters through a broker's sink.
package letterbox

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/weirflow/weir"
)

// partBytes is how much of a batch is gathered for one write.
const partBytes = 1 << 20

// A Box is a [weir.Appender] that is a sink's Write, which may change the messages that
// it is given. It promises less than a buffer: a failure may leave part of the batch
// stored, which the receipt counts, and a repeat is stored again, under the same IDs.
type Box weir.SinkFunc

// Append writes a batch a part at a time.
func (write Box) Append(ctx context.Context, batch weir.Batch) (receipt weir.Receipt, _ error) {
	var part []weir.Message
	bytes := 0
	store := func() error {
		if len(part) == 0 {
			return nil
		}
		err := write(ctx, part)
		if outcomes, each := errors.AsType[weir.Outcomes](err); each {
			err = cmp.Or(outcomes...)
		}
		if err == nil {
			receipt.Stored, part, bytes = receipt.Stored+len(part), nil, 0
		}
		return err
	}
	for m, err := range batch.Messages {
		m.Key, m.Body, m.Headers = slices.Clone(m.Key), slices.Clone(m.Body), slices.Clone(m.Headers)
		part, bytes = append(part, m), bytes+m.Bytes()
		if err == nil && bytes >= partBytes {
			err = store()
		}
		if err != nil {
			return receipt, err
		}
	}
	err := store()
	return receipt, err
}
