package testenv

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
)

// BackUpEtcd copies etcd's data, and returns the function that puts the copy back as
// restoring a snapshot would. Each stops the control plane and starts it again.
func (e *Env) BackUpEtcd(t TB) (restore func()) {
	t.Helper()
	data, backup := e.plane.Etcd.DataDir, e.sandbox.path(e.Name("backup"))
	replace := func(to, from string) {
		e.StopAPIServer(t)
		pid, err := e.sandbox.pid(etcd)
		must(t, "reading etcd's pid", err)
		must(t, "stopping etcd", e.plane.Etcd.Stop())
		e.sandbox.forget(pid)
		must(t, "copying etcd's data", errors.Join(os.RemoveAll(to), os.CopyFS(to, os.DirFS(from))))
		must(t, "restarting etcd", poll(Timeout, e.plane.Etcd.Start))
		e.StartAPIServer(t)
	}
	replace(backup, data)
	return func() { replace(data, backup) }
}

// A Stored is an object as etcd has it, under a key such as /registry/pods/shop/web.
type Stored struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
}

// Store writes up to 128 objects to etcd in one transaction. The API server has no say in
// it, so they keep their UIDs.
func (e *Env) Store(objects ...Stored) error {
	var puts []map[string]Stored
	for _, object := range objects {
		puts = append(puts, map[string]Stored{"requestPut": object})
	}
	return e.callEtcd("txn", map[string][]map[string]Stored{"success": puts})
}

// CompactEtcd has etcd forget every version before the given one. From Kubernetes 1.34, a
// running API server may still answer for those from its own cache.
func (e *Env) CompactEtcd(t TB, resourceVersion string) {
	t.Helper()
	must(t, "compacting etcd", e.callEtcd("compaction", map[string]string{"revision": resourceVersion}))
}

func (e *Env) callEtcd(method string, arguments any) error {
	body, err := json.Marshal(arguments)
	if err != nil {
		return err
	}
	ctx, cancel := requestContext()
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.plane.Etcd.URL.String()+"/v3/kv/"+method, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("etcd answers %s: %s", response.Status, text)
	}
	return err
}
