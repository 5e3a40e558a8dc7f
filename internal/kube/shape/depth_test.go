package shape

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/failure"
)

func TestADeepObjectIsAMisfitOnlyWhereItIsRead(t *testing.T) {
	brackets := `"\\\"` + strings.Repeat("[", 11_000) + `\\"` // text, however deep it looks
	object := func(depth int) string {
		nest := strings.Repeat("[", depth-2) + `{"a":"]}\""}` + strings.Repeat("]", depth-2)
		return fmt.Sprintf(`{"metadata":{"name":"x"},"text":%s,"nest":%s,"after":1}`, brackets, nest)
	}
	for _, depth := range []int{maxDepth, maxDepth + 1, cutDepth, 10_000} {
		for _, path := range []string{".nest", ".after", ".text"} {
			s, err := Field(path)
			if err != nil {
				t.Fatal(err)
			}
			decoder := NewDecoder(JSON, schema.GroupVersionKind{Kind: "Widget"})
			decoder.AnyDepth = true
			var alone *Object
			err = decoder.Object([]byte(object(depth)), keepAs(s, &alone))
			if want := path == ".nest" && depth > maxDepth; err != nil || errors.Is(alone.Err, failure.ErrMisfit) != want {
				t.Fatalf("depth %d, %s: got %v; want a misfit: %v", depth, path, err, want)
			}

			for _, pieces := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader} {
				event, err := decoder.Events(pieces(strings.NewReader(`{"type":"ADDED","object":`+object(depth)+`}`)), "").Next()
				if err != nil || !s.Same(alone, must(event.Raw.As(s))) {
					t.Errorf("depth %d, %s: a watch disagrees with a GET: %v", depth, path, err)
				}
				var listed *Object
				_, err = decoder.List(pieces(strings.NewReader(`{"items":[`+object(depth)+`]}`)), "", keepAs(s, &listed))
				if err != nil || !s.Same(alone, listed) {
					t.Errorf("depth %d, %s: a LIST disagrees with a GET: %v", depth, path, err)
				}
			}
		}
	}
}
