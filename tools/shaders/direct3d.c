// direct3d.exe dxc|fxc LIBRARY: one of Microsoft's compilers, called with wgpu's arguments.
// The input is HLSL shaders, each ended by a zero byte. Each gets a line: the processor seconds, and the first error.
#include <windows.h>
#include <d3dcompiler.h>
#include <stdio.h>
#include <string.h>

// MinGW has no header for DXC, so its methods are called by their positions in dxcapi.h.
#define METHOD(result, object, slot, ...) ((result(WINAPI *)())(*(void ***)object)[slot])(object, ##__VA_ARGS__)
enum { RELEASE = 2, COMPILE = 3, GET_STATUS = 3, GET_ERROR_BUFFER = 5, GET_BUFFER_POINTER = 3 };

static char source[1 << 24];

static const char *with_dxc(HMODULE library, size_t size) {
  static GUID class = {0x73e22d93, 0xe6ce, 0x47f3, {0xb5, 0xbf, 0xf0, 0x66, 0x4f, 0x39, 0xc1, 0xb0}};
  static GUID compiler3 = {0x228B4687, 0x5A6A, 0x4730, {0x90, 0x0C, 0x97, 0x02, 0xB2, 0x20, 0x3F, 0x54}};
  static GUID operation = {0xCEDB484A, 0xD4E9, 0x445A, {0xB9, 0x91, 0xCA, 0x21, 0xCA, 0x15, 0x7D, 0xC2}};
  static wchar_t *options[] = {
      L"-E", L"main", L"-T", L"cs_6_2", L"-HV", L"2018", L"-no-warnings", L"-Ges", L"-enable-16bit-types",
  };
  static void *compiler, *result;
  struct { void *text; size_t size; UINT encoding; } input = {source, size, CP_UTF8};
  void *errors;
  HRESULT status;
  if (!compiler) ((HRESULT(WINAPI *)())GetProcAddress(library, "DxcCreateInstance"))(&class, &compiler3, &compiler);
  if (result) METHOD(ULONG, result, RELEASE);
  METHOD(HRESULT, compiler, COMPILE, &input, options, ARRAYSIZE(options), NULL, &operation, &result);
  METHOD(HRESULT, result, GET_STATUS, &status);
  if (SUCCEEDED(status)) return NULL;
  METHOD(HRESULT, result, GET_ERROR_BUFFER, &errors);
  return METHOD(char *, errors, GET_BUFFER_POINTER);
}

static const char *with_fxc(HMODULE library, size_t size) {
  pD3DCompile compile = (pD3DCompile)GetProcAddress(library, "D3DCompile");
  ID3DBlob *code, *errors = NULL;
  if (SUCCEEDED(compile(source, size, 0, 0, 0, "main", "cs_5_1", D3DCOMPILE_ENABLE_STRICTNESS, 0, &code, &errors)))
    return NULL;
  return errors ? errors->lpVtbl->GetBufferPointer(errors) : "";
}

static double processor_seconds(void) {
  FILETIME created, ended, kernel;
  ULONGLONG user;
  GetProcessTimes(GetCurrentProcess(), &created, &ended, &kernel, (FILETIME *)&user);
  return user / 1e7;
}

int main(int count, char **words) {
  HMODULE library = LoadLibraryA(words[2]);
  if (!library) return fprintf(stderr, "cannot load %s\n", words[2]), 1;
  size_t size = 0;
  for (int byte; (byte = getchar()) != EOF && size < sizeof source;) {
    if ((source[size++] = byte)) continue;
    double start = processor_seconds();
    const char *errors = (strcmp(words[1], "fxc") ? with_dxc : with_fxc)(library, size - 1);
    const char *first = !errors ? "" : strstr(errors, "error") ?: "error, with no message";
    printf("%.2f %.*s\n", processor_seconds() - start, (int)strcspn(first, "\n"), first);
    fflush(stdout);
    size = 0;
  }
  return 0;
}
