;; What every generated guest has: the imports, an allocator, and a few routines.
;;
;; Address 0 holds an `ok`, and imports put their results at 16. A failed result has the same
;; layout whatever its other case is, so an export can return it as it stands.

(import "probebox:tracing/run@0.1.0" "tick-every" (func $tick-every (param i64)))
(import "probebox:tracing/run@0.1.0" "now" (func $now (result i64)))
(import "probebox:tracing/run@0.1.0" "stop" (func $stop))
(import "probebox:tracing/symbols@0.1.0" "[constructor]query" (func $query (param i32 i32) (result i32)))
(import "probebox:tracing/symbols@0.1.0" "[method]query.with-inlines" (func $with-inlines (param i32)))
(import "probebox:tracing/symbols@0.1.0" "[method]query.exclude" (func $exclude (param i32 i32 i32)))
(import "probebox:tracing/symbols@0.1.0" "[method]query.in-section" (func $in-section (param i32 i32 i32)))
(import "probebox:tracing/symbols@0.1.0" "[method]query.in-file" (func $in-file (param i32 i32 i32)))
(import "probebox:tracing/symbols@0.1.0" "[method]query.matching" (func $matching (param i32 i32 i32)))
(import "probebox:tracing/symbols@0.1.0" "[method]query.taking" (func $taking (param i32 i32 i32)))
(import "probebox:tracing/symbols@0.1.0" "[method]query.next-page" (func $next-page (param i32 i32)))
(import "probebox:tracing/symbols@0.1.0" "[resource-drop]query" (func $drop-query (param i32)))
(import "probebox:tracing/symbols@0.1.0" "sources" (func $sources (param i32 i32 i32)))
(import "probebox:tracing/symbols@0.1.0" "variables" (func $variables (param i32 i32)))
(import "probebox:tracing/symbols@0.1.0" "lines" (func $lines (param i32 i32 i32)))
(import "probebox:tracing/symbols@0.1.0" "members" (func $members (param i32 i32 i32)))
(import "probebox:tracing/probes@0.1.0" "parse" (func $parse (param i32 i32 i32)))
(import "probebox:tracing/probes@0.1.0" "[constructor]request" (func $request (param i32 i32) (result i32)))
(import "probebox:tracing/probes@0.1.0" "[method]request.read" (func $read (param i32 i32 i32)))
(import "probebox:tracing/probes@0.1.0" "[method]request.filter" (func $filter (param i32 i32 i32)))
(import "probebox:tracing/probes@0.1.0" "[method]request.pair" (func $pair (param i32)))
(import "probebox:tracing/probes@0.1.0" "[method]request.stream" (func $stream (param i32 i32)))
(import "probebox:tracing/probes@0.1.0" "[method]request.tally" (func $tally (param i32 i32 i32 i32 i32 i32 i32)))
(import "probebox:tracing/probes@0.1.0" "groups" (func $groups (param i32 i32)))
(import "probebox:tracing/probes@0.1.0" "remove" (func $remove (param i32 i32)))
(import "probebox:tracing/probes@0.1.0" "unfinished" (func $unfinished (param i32 i32)))
(import "probebox:tracing/probes@0.1.0" "[method]batch.size" (func $size (param i32) (result i32)))
(import "probebox:tracing/probes@0.1.0" "[method]batch.numbers" (func $numbers (param i32 i32 i32 i32)))
(import "probebox:tracing/probes@0.1.0" "[method]batch.texts" (func $texts (param i32 i32 i32 i32)))
(import "probebox:tracing/probes@0.1.0" "[method]batch.values" (func $values (param i32 i32 i32 i32)))
(import "probebox:tracing/probes@0.1.0" "[method]batch.print" (func $print-events (param i32 i32 i32 i32)))
(import "probebox:tracing/probes@0.1.0" "[resource-drop]batch" (func $drop-batch (param i32)))
(import "probebox:tracing/output@0.1.0" "print" (func $print (param i32 i32)))
(import "probebox:tracing/output@0.1.0" "note" (func $note (param i32 i32)))
(import "probebox:tracing/output@0.1.0" "[constructor]table" (func $table (param i32 i32) (result i32)))
(import "probebox:tracing/output@0.1.0" "[method]table.column" (func $column (param i32 i32 i32 i32 i32 i32)))
(import "probebox:tracing/output@0.1.0" "[method]table.print" (func $print-rows (param i32 i32 i32)))
(import "probebox:tracing/output@0.1.0" "[resource-drop]table" (func $drop-table (param i32)))
(import "probebox:tracing/output@0.1.0" "histogram" (func $histogram (param i32 i32 i32 i32 i32 i32 i32 i32)))

;; A guest's strings lie in the first half, and the heap follows.
(memory (export "memory") 4)
(global $heap (mut i32) (i32.const 0x20000))
;; The handles that were made last.
(global $query (mut i32) (i32.const 0))
(global $request (mut i32) (i32.const 0))
(global $table (mut i32) (i32.const 0))

(func $allocate (param $bytes i32) (result i32)
  (global.get $heap)
  (global.set $heap
    (i32.and (i32.add (i32.add (global.get $heap) (local.get $bytes)) (i32.const 7)) (i32.const -8)))
  (if (i32.ge_u (i32.shr_u (global.get $heap) (i32.const 16)) (memory.size))
    (then (drop (memory.grow (i32.add (i32.shr_u (local.get $bytes) (i32.const 16)) (i32.const 1)))))))

(func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32)
  (call $allocate (local.get 3)))

;; A list of two words, such as a string, `count` times over.
(func $repeat (param $first i32) (param $second i32) (param $count i32) (result i32 i32)
  (local $at i32)
  (local.tee $at (call $allocate (i32.mul (local.get $count) (i32.const 8))))
  (local.get $count)
  (loop $next
    (i32.store (local.get $at) (local.get $first))
    (i32.store offset=4 (local.get $at) (local.get $second))
    (local.set $at (i32.add (local.get $at) (i32.const 8)))
    (br_if $next (local.tee $count (i32.sub (local.get $count) (i32.const 1))))))

;; A string of this many letters.
(func $letters (param $count i32) (result i32 i32)
  (local $at i32)
  (memory.fill (local.tee $at (call $allocate (local.get $count))) (i32.const 120) (local.get $count))
  (local.get $at)
  (local.get $count))

;; Starts a request for the page of sites in the result.
(func $request-page
  (local $sites i32) (local $done i32)
  (local.set $sites (i32.load (i32.const 20)))
  (loop $next
    (i32.store (i32.add (local.get $sites) (i32.mul (local.get $done) (i32.const 4)))
      (i32.load (i32.add (local.get $sites) (i32.mul (local.get $done) (i32.const 72)))))
    (br_if $next
      (i32.lt_u (local.tee $done (i32.add (local.get $done) (i32.const 1))) (i32.load (i32.const 24)))))
  (global.set $request (call $request (local.get $sites) (local.get $done))))

;; Prints each item of the list in the result as a row of one cell. The cell has the given tag,
;; and `length` bytes from `offset` in the item are copied to `target` in it.
(func $print-items (param $stride i32) (param $tag i32) (param $offset i32) (param $length i32) (param $target i32)
  (local $done i32) (local $cell i32)
  (loop $next
    (if (i32.lt_u (local.get $done) (i32.load (i32.const 24)))
      (then
        (i32.store (local.tee $cell (call $allocate (i32.const 16))) (local.get $tag))
        (memory.copy (i32.add (local.get $cell) (local.get $target))
          (i32.add (i32.add (i32.load (i32.const 20)) (local.get $offset))
            (i32.mul (local.get $done) (local.get $stride)))
          (local.get $length))
        (call $print-rows (global.get $table) (call $repeat (local.get $cell) (i32.const 1) (i32.const 1)))
        (local.set $done (i32.add (local.get $done) (i32.const 1)))
        (br $next)))))

;; A row whose one cell is this text.
(func $text-row (param $text i32) (param $length i32) (result i32 i32)
  (local $cell i32)
  (i32.store (local.tee $cell (call $allocate (i32.const 16))) (i32.const 6))
  (i32.store offset=8 (local.get $cell) (local.get $text))
  (i32.store offset=12 (local.get $cell) (local.get $length))
  (local.get $cell)
  (i32.const 1))

;; An error of the kind `other`, for an export to return.
(func $error (param $text i32) (param $length i32) (result i32)
  (i64.store (i32.const 16) (i64.const 0x3_0000_0001))
  (i32.store (i32.const 24) (local.get $text))
  (i32.store (i32.const 28) (local.get $length))
  (i32.const 16))
