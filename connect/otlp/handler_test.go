package otlp

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	collector "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	logs "go.opentelemetry.io/proto/otlp/logs/v1"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	rpc "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	_ "google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/weirflow/weir"
	. "github.com/weirflow/weir/internal/testenv"
)

// A picky buffer is busy for any batch that says so, or rejects or drops it.
type picky struct{ stored chan string }

func (p picky) Append(_ context.Context, batch weir.Batch) (weir.Receipt, error) {
	for m, err := range batch.Messages {
		if strings.Contains(string(Must(m, err).Body), "busy") {
			return weir.Receipt{}, weir.Busy(1500*time.Millisecond, errors.New("100% füll"))
		}
		if strings.Contains(string(m.Body), "hopeless") {
			return weir.Receipt{}, weir.Reject(errors.New("never"))
		}
		if strings.Contains(string(m.Body), "dropped") {
			return weir.Receipt{Dropped: 1}, nil
		}
		p.stored <- string(m.Body)
	}
	return weir.Receipt{}, nil
}

func serve(t *testing.T) (address string, stored chan string) {
	stored = make(chan string, 10)
	server := httptest.NewUnstartedServer(Must(New(Config{To: picky{stored}, MaxBytes: 2 << 20})))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), stored
}

func request(bodies ...string) *collector.ExportLogsServiceRequest {
	var records []*logs.LogRecord
	for _, body := range bodies {
		records = append(records, &logs.LogRecord{Body: str(body)})
	}
	return &collector.ExportLogsServiceRequest{ResourceLogs: exportOf("s", records...).ResourceLogs}
}

var oversized = strings.Repeat("x", maxEvent)

func TestAnswersOverGRPC(t *testing.T) {
	address, stored := serve(t)
	conn := Must(grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	client := collector.NewLogsServiceClient(conn)

	partial := Must(client.Export(t.Context(), request("a", oversized), grpc.UseCompressor("gzip"))).PartialSuccess
	Equal(t, "stored", <-stored, `{"body":"a","resource":{"service":"s"}}`)
	Equal(t, "rejected", partial.RejectedLogRecords, 1)
	Contains(t, partial.ErrorMessage, "1 MiB")
	Equal(t, "partial success of nothing", Must(client.Export(t.Context(), &collector.ExportLogsServiceRequest{})).PartialSuccess, nil)

	Equal(t, "dropped", Must(client.Export(t.Context(), request("dropped"))).PartialSuccess.GetRejectedLogRecords(), 1)

	var trailer metadata.MD
	_, err := client.Export(t.Context(), request("busy"), grpc.Trailer(&trailer))
	refusal := status.Convert(err)
	Equal(t, "code", refusal.Code(), codes.Unavailable)
	Equal(t, "message", refusal.Message(), "busy: 100% füll")
	Equal(t, "delay", refusal.Details()[0].(*errdetails.RetryInfo).RetryDelay.AsDuration(), 1500*time.Millisecond)
	Equal(t, "pushback", trailer["grpc-retry-pushback-ms"], []string{"1500"})

	_, err = client.Export(t.Context(), request(oversized, oversized, oversized))
	Equal(t, "code", status.Code(err), codes.ResourceExhausted)
	Equal(t, "details", len(status.Convert(err).Details()), 0)
}

func TestAnswersOverHTTPAreOfTheRequestsType(t *testing.T) {
	address, _ := serve(t)
	for mediaType, codec := range map[string]struct {
		marshal   func(proto.Message) ([]byte, error)
		unmarshal func([]byte, proto.Message) error
	}{"application/json": {protojson.Marshal, protojson.Unmarshal}, "application/x-protobuf": {proto.Marshal, proto.Unmarshal}} {
		post := func(code int, body []byte, into proto.Message) http.Header {
			answer := Endpoint{T: t, Address: address}.Do(code, http.MethodPost, HTTPPath, string(body), "Content-Type", mediaType)
			Equal(t, "type", answer.Header.Get("Content-Type"), mediaType)
			Equal(t, "error", codec.unmarshal([]byte(answer.Body), into), nil)
			return answer.Header
		}
		var response collector.ExportLogsServiceResponse
		post(200, Must(codec.marshal(request("a", oversized))), &response)
		Equal(t, "rejected", response.PartialSuccess.RejectedLogRecords, 1)
		var refusal rpc.Status
		Equal(t, "Retry-After", post(503, Must(codec.marshal(request("busy"))), &refusal).Get("Retry-After"), "2")
		post(400, Must(codec.marshal(request("hopeless"))), &refusal)
		post(413, Must(codec.marshal(request(oversized))), &refusal)
		post(400, []byte("nonsense"), &refusal)
		Contains(t, refusal.Message, "invalid OTLP: at byte 0")
	}
	Endpoint{T: t, Address: address}.Do(415, http.MethodPost, HTTPPath, "", "Content-Type", "application/grpc")
}

func TestACallThatIsTooSlowIsToldToRetry(t *testing.T) {
	req, w := httptest.NewRequest(http.MethodPost, GRPCPath, iotest.ErrReader(os.ErrDeadlineExceeded)), httptest.NewRecorder()
	req.ProtoMajor, req.Header = 2, http.Header{"Content-Type": {"application/grpc"}}
	Must(New(Config{To: picky{}})).ServeHTTP(w, req)
	Equal(t, "status", w.Header().Get("Grpc-Status"), "14")
}
