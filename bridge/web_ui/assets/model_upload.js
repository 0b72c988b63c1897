// The dialog that uploads an ONNX policy to the bridge, like `holeshot load`.

const UPLOAD_CHUNK_BYTES = 128 * 1024; // in base64 this fits in one request

class ModelUploadDialog {
  constructor(dialog, onLoaded) {
    this.dialog = dialog;
    const parts = (this.parts = findParts(dialog));
    parts.modelFiles.onchange = () => {
      const entry = findEntryFile([...parts.modelFiles.files]);
      parts.modelName.value = entry?.name.replace(/\.\w+$/, "").replace(/[^\w-]+/g, "-") ?? "";
    };
    parts.modelForm.onsubmit = async (event) => {
      if (event.submitter !== parts.modelSubmit) return;
      event.preventDefault();
      parts.modelSubmit.disabled = true;
      try {
        const { policy } = await this.#upload([...parts.modelFiles.files], parts.modelName.value);
        dialog.close();
        await onLoaded(policy);
      } catch (error) {
        setText(parts.modelStatus, capitalize(error.message));
      }
      parts.modelSubmit.disabled = false;
    };
  }

  open() {
    setText(this.parts.modelStatus, "");
    this.dialog.showModal();
  }

  async #upload(files, policy) {
    const entry = findEntryFile(files);
    if (!entry)
      throw new Error("Select one .onnx file, or one manifest with the files that it names.");
    const uploadId = crypto.getRandomValues(new Uint8Array(16)).toHex();
    const totalBytes = files.reduce((sum, file) => sum + file.size, 0);
    let sentBytes = 0;
    for (const file of files) {
      for (let offset = 0; offset < Math.max(file.size, 1); offset += UPLOAD_CHUNK_BYTES) {
        if (!this.dialog.open) throw new Error("the upload was cancelled");
        setText(
          this.parts.modelStatus,
          `Uploading ${formatMegabytes(sentBytes)} of ${formatMegabytes(totalBytes)}…`,
        );
        const bytes = new Uint8Array(
          await file.slice(offset, offset + UPLOAD_CHUNK_BYTES).arrayBuffer(),
        );
        await rpc.request("upload", {
          options: { upload_id: uploadId, file: file.name, offset },
          text: bytes.toBase64(),
        });
        sentBytes += bytes.length;
      }
    }
    setText(this.parts.modelStatus, "Checking the model…");
    return (
      await rpc.request("load", { policy, options: { upload_id: uploadId, entry: entry.name } })
    ).result;
  }
}

// Returns the manifest, or else the model. It is undefined if that is missing or ambiguous.
function findEntryFile(files) {
  const matches = [".toml", ".onnx"]
    .map((suffix) => files.filter(({ name }) => name.toLowerCase().endsWith(suffix)))
    .find((found) => found.length);
  return matches?.length === 1 ? matches[0] : undefined;
}
