package shape

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/duckwatch/duckwatch/internal/failure"
)

var oddKeys = strings.Replace(widget("7", `"data":{"tls.crt":"C",".dockerconfigjson":"D","a b":"space","a,b":"comma","it's":"single","say \"hi\"":"double",`+
	`"a[0]":"bracket","a@b":"at","a\\b":"backslash","größe":"umlaut","80":"port","x.y.z":"deep","a=b":"equals","~/":"tilde"},`+
	`"both":{"a":{"b":"nested"},"a.b":"dotted"},"twice":{"a":{"b.c":1},"a.b":{"c":2}},`+
	`"spec":{"containers":[{"name":"app","image":"app:1","labels":{"a.io/b":"x"}},{"name":"side","image":"side:1"}]}`),
	`"labels"`, `"annotations":{"app.kubernetes.io/name":"web"},"labels"`, 1)

var spellings = map[string][]string{
	"C": {
		`.data.tls\.crt`, `.data['tls\.crt']`, `.data['tls.crt']`, `.data["tls.crt"]`, `.data["tls\.crt"]`, `.data[ 'tls.crt' ]`, `{.data.tls\.crt}`,
		`{.data['tls.crt']}`, `$.data['tls.crt']`, `$['data']['tls.crt']`, `data.tls\.crt`, `.data."tls.crt"`, `.data.'tls.crt'`, `.data.["tls.crt"]`,
		`data.[tls.crt]`, `data[tls.crt]`, `.data.tls.crt`, `/data/tls.crt`, ` .data['tls.crt'] `, ".data['tls.crt']\n", `'{.data.tls\.crt}'`,
		`{{ index .data "tls.crt" }}`, `index . "data" "tls.crt"`, `.data.tls\\.crt`,
	},
	"web": {
		`.metadata.annotations.app\.kubernetes\.io/name`, `.metadata.annotations['app.kubernetes.io/name']`, `metadata.annotations.[app.kubernetes.io/name]`,
		`.metadata.annotations."app\.kubernetes\.io/name"`, `/metadata/annotations/app.kubernetes.io~1name`, `.metadata.annotations.app.kubernetes.io/name`,
		`.metadata.annotations.app\.kubernetes\.io\/name`, `{{ .metadata.labels.app }}`,
	},
	"D":         {`.data.\.dockerconfigjson`, `.data['.dockerconfigjson']`, `.data[".dockerconfigjson"]`, `data.[.dockerconfigjson]`},
	"space":     {`.data['a b']`, `.data."a b"`, `.data.a\ b`},
	"comma":     {`.data['a,b']`},
	"single":    {`.data["it's"]`, `.data['it\'s']`, `.data.it's`},
	"double":    {`.data['say "hi"']`, `.data["say \"hi\""]`},
	"bracket":   {`.data['a[0]']`},
	"at":        {`.data['a@b']`},
	"backslash": {`.data['a\\b']`},
	"umlaut":    {`.data.größe`, `.data["größe"]`},
	"port":      {`.data.80`, `.data['80']`, `/data/80`},
	"deep":      {`.data.x.y.z`},
	"equals":    {`.data['a=b']`},
	"tilde":     {`/data/~0~1`},
	"side:1":    {`spec.containers.1.image`, `/spec/containers/1/image`, `spec.containers.[name=side].image`, `spec.containers[1].image`, `.spec.containers[?(@["name"]=='side')].image`},
	"app:1":     {`.spec.containers[?(@.labels['a.io/b']=="x")].image`},
	// What client-go makes of a path comes first, if that matches.
	"nested": {`.both.a.b`, `.both['a.b']`},
	"dotted": {`.both.a\.b`, `.both["a.b"]`},
}

func TestAPathMayBeSpelledAsOtherToolsSpellIt(t *testing.T) {
	for want, paths := range spellings {
		for _, path := range paths {
			s, err := Field(path)
			if err != nil {
				t.Errorf("%s: %v", path, err)
			} else if o := decode(t, s, oddKeys); o.Value != want {
				t.Errorf("%s = %#v, %v, want %q", path, o.Value, o.Err, want)
			}
		}
	}
	if got := decode(t, must(Field(`.data['tls.crt','x.y.z']`)), oddKeys).Value; !reflect.DeepEqual(got, []any{"C", "deep"}) {
		t.Errorf("a union gave %#v", got)
	}
	for _, path := range []string{`.data['tls']['crt']`, `.data.tls`, `.spec.containers.2.image`} {
		if o := decode(t, must(Field(path)), oddKeys); !errors.Is(o.Err, failure.ErrFieldMissing) {
			t.Errorf("%s = %#v, %v", path, o.Value, o.Err)
		}
	}
}

func TestAnAmbiguousPathSaysHowToSpellIt(t *testing.T) {
	if o := decode(t, must(Field(".twice.a.b.c")), oddKeys); !errors.Is(o.Err, failure.ErrMisfit) || !strings.Contains(o.Err.Error(), `["tls.crt"]`) {
		t.Errorf("got %#v, %v", o.Value, o.Err)
	}
}

// allocated returns how many bytes a function allocates.
func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestAPathsWorkAndResultAreBoundedByTheObject(t *testing.T) {
	var members []string
	for i := range 30_000 {
		members = append(members, fmt.Sprintf(`"key-%d":"value-%[1]d"`, i))
	}
	object := widget("1", `"data":{`+strings.Join(members, ",")+`},"spec":{"text":"`+strings.Repeat("x", 200_000)+`"}`)
	repeated := func(item string, n int) string { return "[" + strings.Repeat(item+",", n-1) + item + "]" }
	var o *Object
	once := allocated(func() { o = decode(t, must(Field(".data.*")), object) })
	if all, _ := o.Value.([]any); len(all) != len(members) {
		t.Fatalf("one wildcard matched %d values: %v", len(all), o.Err)
	}
	for _, path := range []string{
		".data" + repeated("'*'", 2), ".data" + repeated("'*'", 60), ".data" + repeated("'*'", 250) + ".absent",
		".spec" + repeated("'text'", 100), ".spec" + repeated("'*'", 3), ".*" + repeated("'*'", 60),
	} {
		s := must(Field(path))
		if bytes := allocated(func() { o = decode(t, s, object) }); !errors.Is(o.Err, failure.ErrMisfit) || bytes > 3*once {
			t.Errorf("%.30s took %d bytes, where one wildcard takes %d, and gave %v", path, bytes, once, o.Err)
		}
	}
	// The limit is the size of what is read, and 64 KiB.
	for size, fits := range map[int]bool{64 << 10: true, 65 << 10: false} {
		o := decode(t, must(Field(".spec['text','text']")), widget("1", `"spec":{"text":"`+strings.Repeat("x", size)+`"}`))
		if (o.Err == nil) != fits {
			t.Errorf("%d bytes twice gave %v", size, o.Err)
		}
	}
}
