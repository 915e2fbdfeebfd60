package wire

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/limit"
	"github.com/weirflow/weir/link"
)

// ServerConfig describes a [Server]. It needs Publish or Subscribe, and each other
// field has a default. A stream's name is the client's text, of 1 to 255 bytes.
type ServerConfig struct {
	// Publish returns what a stream's batches are appended to. An error that is a
	// rejection or wraps [ErrDenied] refuses the stream; after any other the client
	// tries again.
	//
	// The Appender must copy the bytes that it keeps, honour a batch's producer and
	// sequence, and give a batch that comes again the same verdict. To reject some
	// messages it stores none, and returns a [weir.RejectedError]. If it returns
	// [weir.Outcomes] instead, with a rejection for each message at fault, it spares
	// the client the search.
	Publish func(ctx context.Context, stream string) (weir.Appender, error)
	// Subscribe returns a stream's messages from an offset, or from the oldest
	// kept, in ascending order of offset, and follows it until ctx ends; see
	// [Follow]. After busy or [weir.ErrClosed] the client tries again. Any other
	// error ends the subscription.
	Subscribe func(ctx context.Context, stream string, from uint64) iter.Seq2[weir.Message, error]
	// Priority decides whose messages go first to subscribers, and whose batches
	// are refused last. It must not block. The default is normal for all.
	Priority func(stream string) limit.Priority

	// Tokens are those that a client may give. If there are none, and TLS does not
	// verify clients, the server serves TCP only on loopback.
	Tokens []Token
	// TLS, if not nil, is required of every client.
	TLS *tls.Config

	// MaxBytes bounds the messages held for all connections. A batch may be 7/16 of
	// it. The default is 4 MiB, and the least is 512 KiB.
	MaxBytes int
	// MaxProducers and MaxSubscriptions are for all connections together, and one
	// gets no more than it leaves free. They bound what is outside MaxBytes: some
	// kilobytes for a producer, and what a stream reads ahead for a subscription.
	// The defaults are 256 and 32 for each MiB of MaxBytes.
	MaxProducers, MaxSubscriptions int
	// Link carries what is sent, with a budget of its own. By default each listener
	// has one that finds its rate, with an eighth of MaxBytes.
	Link *link.Link
	// Admission is applied to each listener. Its MaxConns defaults to 1,000 here.
	Admission link.Admission

	// Hold is how long an append may wait for room before it is busy. The default is 2 s.
	Hold time.Duration
	// Handshake (10 s) is how long a client has to give its token, and Silence
	// (30 s) is how long it may then send nothing.
	Handshake, Silence time.Duration
	// Grace is how long clients have to finish once serving is cancelled. The default is 5 s.
	Grace time.Duration

	// OnError, if not nil, is told why a connection failed.
	OnError func(error)
}

// A Token admits a client.
type Token struct {
	Secret string
	// PublishOnly keeps its holder from reading.
	PublishOnly bool
}

const (
	minMemory      = 512 << 10
	defaultSilence = 30 * time.Second
)

func (cfg *ServerConfig) complete() error {
	switch {
	case cfg.Publish == nil && cfg.Subscribe == nil:
		return errors.New("a server needs Publish or Subscribe")
	case cfg.MaxBytes != 0 && cfg.MaxBytes < minMemory:
		return fmt.Errorf("MaxBytes is %d and must be at least %d", cfg.MaxBytes, minMemory)
	case min(cfg.MaxProducers, cfg.MaxSubscriptions) < 0 || min(cfg.Hold, cfg.Handshake, cfg.Silence, cfg.Grace) < 0:
		return errors.New("none of MaxProducers, MaxSubscriptions, Hold, Handshake, Silence and Grace may be negative")
	case cfg.TLS != nil && len(cfg.TLS.Certificates) == 0 && cfg.TLS.GetCertificate == nil && cfg.TLS.GetConfigForClient == nil:
		return errors.New("TLS has no certificate")
	}
	for i, token := range cfg.Tokens {
		if len(token.Secret) == 0 || len(token.Secret) > maxToken {
			return fmt.Errorf("token %d must have 1 to %d bytes", i, maxToken)
		}
	}
	cfg.MaxBytes = cmp.Or(cfg.MaxBytes, 4<<20)
	cfg.Admission.MaxConns = cmp.Or(cfg.Admission.MaxConns, 1000)
	cfg.MaxProducers = cmp.Or(cfg.MaxProducers, cfg.MaxBytes/(4<<10))
	cfg.MaxSubscriptions = cmp.Or(cfg.MaxSubscriptions, cfg.MaxBytes/(32<<10))
	cfg.Hold, cfg.Grace = cmp.Or(cfg.Hold, 2*time.Second), cmp.Or(cfg.Grace, 5*time.Second)
	cfg.Handshake, cfg.Silence = cmp.Or(cfg.Handshake, 10*time.Second), cmp.Or(cfg.Silence, defaultSilence)
	return nil
}

func (cfg *ServerConfig) linkShare() int { return cfg.MaxBytes / 8 }

func (cfg *ServerConfig) authenticates() bool {
	return len(cfg.Tokens) > 0 || cfg.TLS != nil && cfg.TLS.ClientAuth == tls.RequireAndVerifyClientCert
}

// admit takes the same time whichever token is given, and however nearly. Digests
// hide the lengths too.
func (cfg *ServerConfig) admit(secret []byte) (publishOnly, ok bool) {
	given := sha256.Sum256(secret)
	var known, reads int
	for _, token := range cfg.Tokens {
		wanted := sha256.Sum256([]byte(token.Secret))
		same := subtle.ConstantTimeCompare(given[:], wanted[:])
		known |= same
		if !token.PublishOnly {
			reads |= same
		}
	}
	return known != reads, known == 1 || len(cfg.Tokens) == 0
}
