package proxy

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/watch"
)

// A Fault either answers a request in the server's place, or rewrites frames
// of a watch.
type Fault struct {
	respond http.HandlerFunc

	picks   func(frame []byte) bool
	rewrite func(frame []byte) []byte
	ends    bool

	times int
}

// Times limits the fault to n requests or frames.
func (f Fault) Times(n int) Fault {
	f.times = n
	return f
}

// Respond answers with a handler of the caller's.
func Respond(handler http.HandlerFunc) Fault { return Fault{respond: handler} }

// Hang never answers.
func Hang() Fault {
	return Respond(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
}

// Status answers with an HTTP error and a Status object, as the server does.
func Status(code int, message string) Fault {
	return Respond(func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, code, status(code, message)) })
}

// TooManyRequests answers 429 with a Retry-After header.
func TooManyRequests(retryAfterSeconds int) Fault {
	return Respond(func(w http.ResponseWriter, _ *http.Request) {
		body := status(http.StatusTooManyRequests, "too many requests, please try again later")
		body.Details = &metav1.StatusDetails{RetryAfterSeconds: int32(retryAfterSeconds)}
		w.Header().Set("Retry-After", strconv.Itoa(retryAfterSeconds))
		writeJSON(w, http.StatusTooManyRequests, body)
	})
}

// RefuseStreaming answers as a server with the WatchList feature off does.
// Inject it for Streaming.
func RefuseStreaming() Fault {
	return Status(http.StatusUnprocessableEntity, `ListOptions.meta.k8s.io "" is invalid: sendInitialEvents: `+
		"Forbidden: sendInitialEvents is forbidden for watch unless the WatchList feature gate is enabled")
}

// Expired answers as the server does when it no longer has the history: 200,
// and then 410 in the stream. Inject it for Resuming.
func Expired() Fault { return StreamError(http.StatusGone, "too old resource version") }

// StreamError answers a watch with 200 and one ERROR event, in the encoding
// that the caller prefers.
func StreamError(code int, message string) Fault {
	return Respond(func(w http.ResponseWriter, r *http.Request) {
		event := metav1.WatchEvent{Type: string(watch.Error), Object: runtime.RawExtension{Object: status(code, message)}}
		if !strings.HasPrefix(r.Header.Get("Accept"), runtime.ContentTypeProtobuf) {
			writeJSON(w, http.StatusOK, event)
			return
		}
		frame, err := protobufFrame(event)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf+";stream=watch")
		w.WriteHeader(http.StatusOK)
		_, _ = w.Write(frame) // the caller may have left
	})
}

// Truncate sends the first half of a frame, and ends the stream.
func Truncate() Fault {
	return Fault{picks: isChange, ends: true, rewrite: func(frame []byte) []byte { return frame[:len(frame)/2] }}
}

// Garble overwrites a frame with bytes that are valid in neither encoding. It
// keeps the framing, and the stream goes on.
func Garble() Fault {
	return Fault{picks: isChange, rewrite: func(frame []byte) []byte {
		for i := prefixSize; i < len(frame)-1; i++ {
			frame[i] = 0xff
		}
		return frame
	}}
}

// DropEndBookmark withholds the bookmark that ends the initial state.
func DropEndBookmark() Fault {
	return Fault{
		picks: func(frame []byte) bool {
			return !isChange(frame) && bytes.Contains(frame, []byte(metav1.InitialEventsAnnotationKey))
		},
		rewrite: func([]byte) []byte { return nil },
	}
}

// isChange relies on the server writing an event's type first.
func isChange(frame []byte) bool {
	return !bytes.Contains(frame[:min(len(frame), 24)], []byte(watch.Bookmark))
}

func status(code int, message string) *metav1.Status {
	s := apierrors.NewGenericServerResponse(code, http.MethodGet, schema.GroupResource{}, "", "", 0, false).Status()
	s.TypeMeta, s.Message, s.Details = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, message, nil
	if code == http.StatusGone {
		s.Reason = metav1.StatusReasonExpired
	}
	return &s
}

func writeJSON(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // the caller may have left
}

func protobufFrame(event metav1.WatchEvent) ([]byte, error) {
	object, err := runtime.Encode(protobuf.NewSerializer(nil, nil), event.Object.Object)
	if err != nil {
		return nil, err
	}
	event.Object = runtime.RawExtension{Raw: object}
	payload, err := event.Marshal()
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(payload))), payload...), err
}
